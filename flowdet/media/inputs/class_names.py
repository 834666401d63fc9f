"""Files of class names: a name a line, with or without its number; a JSON list or mapping; a data.yaml."""

import re
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.files.text import read_json, read_lines
from flowdet.media.inputs.data_yaml import YAML_SUFFIXES, DataYaml

SUFFIXES = (".txt", ".names", ".labels", ".csv", ".json", *YAML_SUFFIXES)
_PADDING = "\"',; \t"
_NUMBER_FIRST = re.compile(
    r"(?P<number>[0-9]{1,6})(?:\.0(?=[,;\t]))?(?:[.)](?!\d)|\s-\s|[\s:,;|=\"'])[\s:,;|=\"']*(?P<name>.+)"
)
_NUMBER_LAST = re.compile(r"(?P<name>.+?)[\s\"']*[:,;|=\t][\s\"']*(?P<number>[0-9]{1,6})")
_HEADER = re.compile(r"(?i)(?:(?:class|label|category|name|id|index|number)[\W_]*){2,}")


def read_names(path: Path) -> dict[int, str]:
    """Each class's name by its number."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return DataYaml(path).names()
    if path.suffix.lower() == ".json":
        return _from_json(path)
    lines = [(line, text) for line, whole in read_lines(path) if (text := whole.strip(_PADDING))]
    table = path.suffix.lower() == ".csv"  # which may have a title above its header
    headers = [index for index, (_, text) in enumerate(lines[: 5 if table else 1]) if _HEADER.fullmatch(text)]
    lines = lines[headers[0] + 1 :] if headers else lines
    for line, text in lines if table and len(lines) > 1 else ():
        if len(re.split("[,;\t]", text)) > 2:
            raise FlowdetError(
                f"{path}:{line}: a row should hold a name, or a number and a name. Drop the rest."
            )
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        if names := _numbered(lines, form, path):
            return names
    texts = [text for _, text in lines]
    if len(texts) == 1:  # DeepStream's classifiers have all names on one line
        texts = [name.strip(_PADDING) for name in re.split("[,;\t]", texts[0])]
    return dict(enumerate(filter(None, texts)))


def _numbered(lines: list[tuple[int, str]], form: re.Pattern[str], path: Path) -> dict[int, str]:
    found = [form.fullmatch(text) for _, text in lines]
    numbered = list(filter(None, found))
    # In "30 km/h" and "50 km/h", the numbers are part of the names.
    if len(numbered) <= len(lines) / 2 or len({one["name"] for one in numbered}) <= len(numbered) / 2:
        return {}
    names: dict[int, str] = {}
    for (line, _), one in zip(lines, found, strict=True):
        if not one or int(one["number"]) in names:
            raise FlowdetError(f"{path}:{line}: each name should have a number of its own, or none should.")
        names[int(one["number"])] = one["name"]
    return dict(sorted(names.items()))


def _from_json(path: Path) -> dict[int, str]:
    document = read_json(path)
    if isinstance(document, dict):  # a Hugging Face config.json has them under id2label
        document = document.get("id2label") or document.get("names") or document
    if not isinstance(document, dict):
        document = dict(enumerate(document if isinstance(document, list) else [None]))
    names = {}
    for key, value in document.items():
        number, name = (value, key) if isinstance(value, int) else (key, value)
        if not isinstance(name, str) or not re.fullmatch("[0-9]{1,6}", str(number)) or int(number) in names:
            raise FlowdetError(f'{path} should list class names, as ["person", "car"] or {{"0": "person"}}.')
        names[int(number)] = name.strip()
    return dict(sorted(names.items()))
