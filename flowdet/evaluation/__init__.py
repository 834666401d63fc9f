"""Labels, mAP and precision-recall curves."""
