"""Scoring a run against labels: mAP and precision-recall curves."""
