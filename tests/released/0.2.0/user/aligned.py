import cv2
import numpy as np


def blocks(image):
    """One box, with the picture's brightness in each of 8 by 6 blocks."""
    means = cv2.resize(image.astype(np.float32), (8, 6), interpolation=cv2.INTER_AREA)
    return {"box": np.array([[0, 0, *image.shape[1::-1]]], np.float32), "blocks": [means.ravel().tolist()]}
