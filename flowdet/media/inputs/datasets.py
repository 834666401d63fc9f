"""A data set's description in YAML: CFT's (`val_rgb`, `val_ir`) or YOLOv5's (`val`), with `names`."""

import os
from pathlib import Path
from typing import Any

import yaml

from flowdet.errors import FlowdetError
from flowdet.media.inputs.modality import is_thermal
from flowdet.text import as_path, read_text, some

SUFFIXES = (".yaml", ".yml")
_MAX_BYTES = 2**20


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, _MAX_BYTES).expandtabs(4).replace(":\xa0", ": ")
        try:
            # Every scalar stays text, so that a folder named 010 or a class named "no" survives.
            root = yaml.compose(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{path}:{mark.line + 1}" if mark else path
            raise FlowdetError(
                f"{where}: this is not valid YAML: {getattr(error, 'problem', error)}."
            ) from None
        if not isinstance(root, yaml.MappingNode):
            raise FlowdetError(
                f"{path} should describe a data set, with keys such as val_rgb, val_ir and names."
            )
        self._keys = self._mapping(root)

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        found: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            name, line = self._text(key).lower(), key.start_mark.line + 1
            if name in found:
                raise FlowdetError(
                    f'{self.path}:{line}: "{name}" was given on line {lines[name]} too. Keep one.'
                )
            found[name], lines[name] = value, line
        return found

    def _text(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise FlowdetError(f"{self.path}:{node.start_mark.line + 1}: a name or a path should be here.")
        return str(node.value).strip()

    def _texts(self, node: Any) -> list[str]:
        return [self._text(one) for one in (node.value if isinstance(node, yaml.SequenceNode) else [node])]

    def names(self) -> dict[int, str]:
        node = self._keys.get("names")
        if node is None:
            return {}
        if isinstance(node, yaml.ScalarNode):
            return dict(enumerate(filter(None, map(str.strip, node.value.split(",")))))
        if isinstance(node, yaml.SequenceNode):
            return dict(enumerate(self._texts(node)))
        names = self._mapping(node)
        if not all(key.isdecimal() and len(key) < 10 for key in names):
            raise FlowdetError(
                f"{self.path}:{node.start_mark.line + 1}: the keys of names should be numbers."
            )
        return {int(key): self._text(name) for key, name in names.items()}

    def places(self, port: str, split: str = "val") -> list[Path]:
        """The folders or list files that hold one port's images."""
        modality = "ir" if is_thermal(port) else "rgb"
        for key in map(str.lower, (f"{split}_{port}", f"{split}_{modality}", split)):
            if key in self._keys and (texts := [text for text in self._texts(self._keys[key]) if text]):
                return [self._locate(key, text) for text in texts]
        wanted = f"{split}_{modality}"
        raise FlowdetError(
            f'{self.path} gives no path as "{wanted}" or "{split}"; its keys are {some([*self._keys])}.'
            " Add one, or choose another part with the reader's option split."
        )

    def texts(self, key: str) -> list[str]:
        """A key's value, or the items of its list."""
        return list(filter(None, self._texts(self._keys[key]))) if key in self._keys else []

    def is_shared(self, port: str, split: str) -> bool:
        """Whether the port gets the place that all ports get, for want of a key of its own."""
        own = (f"{split}_{port}", f"{split}_{'ir' if is_thermal(port) else 'rgb'}")
        return not any(key.lower() in self._keys for key in own)

    def _locate(self, key: str, text: str) -> Path:
        text = as_path(text)
        here = self.path.parent
        base = as_path(self._text(self._keys["path"])) if "path" in self._keys else ""
        # Roboflow writes ../valid/images for what lies beside the file; YOLOv5 means the working folder.
        for place in (here / base / text, here / text, here / text.removeprefix("../"), Path(base, text)):
            if os.path.exists(place):
                return Path(os.path.abspath(place))
        line = self._keys[key].start_mark.line + 1
        raise FlowdetError(f'{self.path}:{line}: "{key}" names {here / base / text}, which does not exist.')
