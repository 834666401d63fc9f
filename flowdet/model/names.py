"""Class names as a user gives them: spelled out, as `coco`, or in a text file or a data.yaml."""

from collections.abc import Sequence
from pathlib import Path

from flowdet.errors import OptionError
from flowdet.text import read_lines

COCO = (  # noqa: SIM905
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")


def expand_names(names: Sequence[str] | None) -> list[str] | None:
    if not names or len(names) > 1:
        return list(names) if names else None
    if names[0] == "coco":
        return COCO
    file = Path(names[0]).expanduser()
    if file.suffix in (".txt", ".names"):
        found = [line for _, line in read_lines(file)]
    elif file.suffix in (".yaml", ".yml"):
        from flowdet.media.inputs.datasets import Dataset

        found = [name for _, name in sorted(Dataset(file).names().items())]
    else:
        return list(names)
    if not found:
        raise OptionError(
            "names", f"{file} holds no class names. Give one a line, or a data.yaml with names."
        )
    return found
