# From `flowdet align`, for read.homography. The matrix maps thermal pixels to colour pixels.
version: 1
homography:
- [1.6644374, -0.088244103, -12.319579]
- [0.087993209, 1.6639156, -8.4421957]
- [0.0, 0.0, 1.0]
rgb_size: [320, 240]
ir_size: [160, 120]
confidence: 0.88
pairs: 1
