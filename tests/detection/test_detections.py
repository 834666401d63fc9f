import numpy as np
import pytest

from flowdet import FlowdetError, Frame
from flowdet.detection.classify import Classify
from flowdet.detection.crop import Crop
from flowdet.detection.draw import Draw
from flowdet.detection.formats import rows_of
from flowdet.detection.fuse import Fuse
from flowdet.detection.tiles import Merge

GOOD = {"box": [[1, 2, 30, 40]], "score": [0.5], "class": [0], "label": ["cat"]}
PICTURE = np.zeros((50, 50, 3), np.uint8)
READERS = {
    "writer": rows_of,
    "draw": lambda found: Draw(save="none").process(Frame(), found, image=PICTURE),
    "crop": lambda found: Crop().process(Frame(), PICTURE, found),
    "classify": lambda found: Classify().process(Frame(), found, np.ones((1, 2))),
    "fuse": lambda found: Fuse().process(Frame(), rgb=found),
    "merge": lambda found: Merge().process(Frame(), [found], np.array([[0, 0, 50, 50]])),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_reader_takes_plain_lists_and_refuses_mistakes_in_the_same_words(read):
    assert read(GOOD)
    for wrong, message in [
        ([GOOD], "but it is not a dict"),
        ({"boxes": GOOD["box"]}, "but it has boxes"),
        (GOOD | {"box": [[1, 2, 3]]}, "four numbers a row"),
        (GOOD | {"score": [0.5, 0.6]}, '"score" should have a value for each of the 1 boxes'),
        (GOOD | {"label": "c"}, '"label" should have a value for each'),
    ]:
        with pytest.raises(FlowdetError, match=message):
            read(wrong)
