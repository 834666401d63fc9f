import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.files.yaml_tree import Place, assign, from_python, parse
from flowdet.profiling.tuning.yaml_edit import edit_yaml

HERE = Place("text", Path())
TEXT = """\
# Top.
a:
    b: &one 010   # a folder
    c: {d: 1, e: {}, }
    list:
    - x
    - y
    empty:

# Between.
'f': &shared
  b: *one
  text: |
    two
    lines
g: *shared
h: {<<: *shared, d: [1, 2]}\t# after a tab
# End."""


def edited(text, path, value):
    wanted = assign(parse(text, HERE, []), path, from_python(value, HERE))
    return edit_yaml(text, wanted), wanted.plain()


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return value


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.c.d", "d: 1,", "d: 7,"),
        ("a.c.e.n", "e: {}", "e: {n: 7}"),
        ("a.n", "empty:\n", "empty:\n    n: 7\n"),
        ("a.list", "list:\n    - x\n    - y", "list: 7"),
        ("h.b", "[1, 2]}", "[1, 2], b: 7}"),
        ("f.b", "g: *shared", "g:\n  b: 010"),
    ],
)
def test_an_edit_is_made_where_the_value_is_written(path, old, new):
    text, _ = edited(TEXT, path.split("."), 7)
    assert (old in TEXT, old in text and old not in new, new in text) == (True, False, True)


PATHS = st.tuples(st.sampled_from("afghn"), st.sampled_from(["b", "c", "d", "list", "empty", "text", "n n"]))
VALUES = st.sampled_from([3, None, "010", "a, b: #c", "${x}/é", "", [1, "no"], {"k": {"l": 1.5}}, {}])


@settings(max_examples=60)
@given(changes=st.lists(st.tuples(PATHS, VALUES), min_size=1, max_size=3), as_json=st.booleans())
def test_the_text_reads_as_wanted_and_keeps_its_comments(changes, as_json):
    text = json.dumps(parse(TEXT, HERE, []).plain(), indent=1) if as_json else TEXT
    for path, value in changes:
        text, wanted = edited(text, path, value)
        assert without_nulls(parse(text, HERE, []).plain()) == without_nulls(wanted)
    assert as_json or all(comment in text for comment in ("# Top.", "# Between.", "# End."))
