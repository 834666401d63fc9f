"""The nodes of a camera site: cameras and their footage, motion, tracks, zones, clips and alerts."""
