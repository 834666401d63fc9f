"""Data sets' descriptions go through the same reader as graphs, and their names stay text."""

import pytest

from flowdet.model.names import expand_names

NAMES = ["no", "010", "1.10", "null", "True", "1e3", "traffic light"]


@pytest.mark.parametrize(
    "text",
    [
        f"names: [{', '.join(NAMES)}]",
        f"names: {', '.join(NAMES)}",
        f"Names: {NAMES}\ndownload: |\n  print({{[1]}})\n",
        "names: !!python/tuple\n" + "".join(f"- {name}\n" for name in NAMES),
        "names:\n" + "".join(f"\t{number}:\xa0{NAMES[number]}\n" for number in reversed(range(len(NAMES)))),
        f"all: &all [{', '.join(NAMES)}]\nnames: *all",
    ],
    ids=["list", "commas", "quoted", "tagged", "numbered with tabs", "alias"],
)
def test_class_names_are_read_as_they_are_spelled(tmp_path, text):
    (tmp_path / "data.yaml").write_text(text, "utf-8")
    assert expand_names([str(tmp_path / "data.yaml")]) == NAMES
