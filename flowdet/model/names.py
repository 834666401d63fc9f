"""Class names as a user gives them: spelled out, as `coco`, or in a text file or a data.yaml."""

from collections.abc import Sequence
from pathlib import Path

from flowdet.errors import OptionError
from flowdet.media.inputs import class_names

COCO = (  # noqa: SIM905
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")


def numbered_names(names: Sequence[str]) -> dict[int, str]:
    """Each name by its place, or by the number that its file gives it."""
    if list(names) == ["coco"]:
        return dict(enumerate(COCO))
    if len(names) != 1 or Path(names[0]).suffix.lower() not in class_names.SUFFIXES:
        return dict(enumerate(names))
    file = Path(names[0]).expanduser()
    if not (found := class_names.read_names(file)):
        raise OptionError(
            "names", f"{file} holds no class names. Give one a line, or a data.yaml with names."
        )
    return found


def expand_names(names: Sequence[str] | None) -> list[str] | None:
    """A name for each of a model's classes. One that a numbered file skips is called by its number."""
    if not (found := numbered_names(names or ())):
        return None
    counted_from_one = min(found) == 1 and max(found) == len(found)
    return [found.get(number, str(number)) for number in range(int(counted_from_one), max(found) + 1)]
