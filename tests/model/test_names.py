import pytest

from flowdet import FlowdetError
from flowdet.media.labels import load_labels
from flowdet.model.names import expand_names, numbered_names

NAMES = ["person", "traffic light", "car"]


def written(folder, text, name="CLASSES.TXT"):
    (folder / name).write_text(text)
    return [str(folder / name)]


@pytest.mark.parametrize(
    "text",
    [
        "person\ntraffic light\ncar\n",
        "2 car\n0 person\n1 traffic light",
        "0: 'person'\n1: 'traffic light'\n2: 'car'",
        "1. person\n2. traffic light\n3. car",
        "0 - person\n1 - traffic light\n2 - car",
        "id,name\n0,person\n1,traffic light\n2,car",
        "person=0\ntraffic light=1\ncar=2",
        "person;traffic light;car",
    ],
)
def test_the_model_and_the_labels_read_a_file_of_names_alike(tmp_path, text):
    file = written(tmp_path, text)
    (tmp_path / "a.txt").write_text("".join(f"{n} 0.5 0.5 0.1 0.1\n" for n in range(3)))
    assert expand_names(file) == NAMES
    for given in (None, numbered_names(file)):
        assert [one.name for one in load_labels(tmp_path, given).images["a"].objects] == NAMES


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "0 person\n2 car", ["person", "1", "car"]),
        ("a.names", "30 km/h\n50 km/h\nstop", ["30 km/h", "50 km/h", "stop"]),
        ("a.txt", "0\n1\n1.5 litres", ["0", "1", "1.5 litres"]),
        ("a.csv", "sep=;\nMy classes\nid;name\n0.0;person\n1.0;car", ["person", "car"]),
        ("a.txt", "```\nperson\ncar\n```", ["person", "car"]),
        ("a.json", '["person", "car"]', ["person", "car"]),
        ("a.json", '{"id2label": {"1": "car", "0": "person"}}', ["person", "car"]),
        ("a.json", '{"car": 1, "person": 0}', ["person", "car"]),
        ("A.YAML", "names: {1: car, 0: person}", ["person", "car"]),
    ],
)
def test_other_files_of_names(tmp_path, name, text, expected):
    assert expand_names(written(tmp_path, text, name)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 person\n1 bus\ncar", "a.txt:3: each name should have a number"),
        ("a.txt", "0 person\n0 bus", "a.txt:2: each name should have a number"),
        ("a.csv", "0,person,red\n1,car,blue", "a.csv:1: a row should hold"),
        ("a.txt", "\n", "holds no class names"),
        ("a.json", '{"images": []}', "should list class names"),
    ],
)
def test_a_wrong_file_of_names_says_where(tmp_path, name, text, message):
    with pytest.raises(FlowdetError, match=message):
        expand_names(written(tmp_path, text, name))
