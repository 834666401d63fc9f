import cv2
import numpy as np

from flowdet import Frame
from flowdet.detection.clahe import Clahe
from tests.zoo import picture

DULL = picture(grey=True) // 8 + 100


def test_grey_is_equalised_and_colour_keeps_its_hue():
    grey = Clahe(clip=3, grid=4).process(Frame(), image=DULL)["image"]
    assert np.array_equal(grey, cv2.createCLAHE(3, (4, 4)).apply(DULL))
    colour = Clahe(clip=3, grid=4).process(Frame(), image=np.dstack([DULL] * 3))["image"]
    assert colour.std() > 2 * DULL.std()
    assert np.ptp(colour, axis=2).max() <= 2
