"""A data set's description in YAML: CFT's (`val_rgb`, `val_ir`) or YOLO's (`val`), with `names`."""

import os
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.files.text import as_path, read_text, some
from flowdet.files.yaml_tree import MAX_BYTES, Item, Place, parse
from flowdet.media.inputs.modality import is_thermal

YAML_SUFFIXES = (".yaml", ".yml")


def _texts(item: Item) -> list[str]:
    return [_text(one) for one in (item.value if isinstance(item.value, list) else [item])]


def _text(item: Item) -> str:
    if isinstance(item.value, dict | list):
        raise FlowdetError(f"{item.place.label}: a name or a path should be here.")
    return item.as_text.strip()


class DataYaml:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, MAX_BYTES).expandtabs(4).replace(":\xa0", ": ")
        problems: list[str] = []
        root = parse(text, Place(str(path), path.parent), problems, ignore_tags=True)
        if not isinstance(root.value, dict):
            raise FlowdetError(
                f"{path} should describe a data set, with keys such as val_rgb, val_ir and names."
            )
        self._keys: dict[str, Item] = {}
        for key, item in root.value.items():
            if (first := self._keys.setdefault(key.strip().lower(), item)) is not item:
                problems.append(
                    f'{item.place.label}: "{key}" is already set at {first.place.label}. Keep one.'
                )
        if problems:
            raise FlowdetError(problems[0])

    def names(self) -> dict[int, str]:
        names = self._keys.get("names")
        if names is None:
            return {}
        if isinstance(names.value, list):
            return dict(enumerate(_texts(names)))
        if not isinstance(names.value, dict):
            return dict(enumerate(filter(None, map(str.strip, names.as_text.split(",")))))
        if not all(key.strip().isdecimal() and len(key) < 10 for key in names.value):
            raise FlowdetError(f"{names.place.label}: the keys of names should be numbers.")
        return {int(key): _text(name) for key, name in names.value.items()}

    def places(self, port: str, split: str = "val") -> list[Path]:
        """The folders or list files that hold one port's images."""
        modality = "ir" if is_thermal(port) else "rgb"
        for key in map(str.lower, (f"{split}_{port}", f"{split}_{modality}", split)):
            if key in self._keys and (texts := [text for text in _texts(self._keys[key]) if text]):
                return [self._locate(key, text) for text in texts]
        wanted = f"{split}_{modality}"
        raise FlowdetError(
            f'{self.path} gives no path as "{wanted}" or "{split}"; its keys are {some([*self._keys])}.'
            " Add one, or choose another part with the reader's option split."
        )

    def texts(self, key: str) -> list[str]:
        """A key's value, or the items of its list."""
        return list(filter(None, _texts(self._keys[key]))) if key in self._keys else []

    def is_shared(self, port: str, split: str) -> bool:
        """Whether the port gets the place that all ports get, for want of a key of its own."""
        own = (f"{split}_{port}", f"{split}_{'ir' if is_thermal(port) else 'rgb'}")
        return not any(key.lower() in self._keys for key in own)

    def _locate(self, key: str, text: str) -> Path:
        text = as_path(text)
        here = self.path.parent
        base = as_path(_text(self._keys["path"])) if "path" in self._keys else ""
        # Roboflow writes ../valid/images for what lies beside the file; YOLOv5 means the working folder.
        for place in (here / base / text, here / text, here / text.removeprefix("../"), Path(base, text)):
            if os.path.exists(place):
                return Path(os.path.abspath(place))
        where = self._keys[key].place.label
        raise FlowdetError(f'{where}: "{key}" names {here / base / text}, which does not exist.')
