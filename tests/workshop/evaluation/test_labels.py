import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet import FlowdetError
from flowdet.media.labels import ImageLabels, LabelledBox, Labels, load_labels
from tests.media.pictures import listening
from tests.workshop.evaluation import exports

VOC = """<?xml version="1.0" encoding="utf-8"?>
<annotation><size><width>100.0</width><height>50</height></size>
<object><name> piéton </name><difficult>0</difficult>
<bndbox><xmin>10</xmin><ymin>20.5</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>
<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part></object>
<object><name>car</name><difficult>1</difficult>
<bndbox><xmin>4</xmin><ymin>2</ymin><xmax>1</xmax><ymax>3</ymax></bndbox></object></annotation>
"""
COCO = json.dumps(
    {
        "categories": [{"id": 2, "name": "car"}, {"id": 1, "name": "person"}],
        "images": [
            {"id": "x", "file_name": "val\\a.jpg", "width": 100.0, "height": "50"},
            {"id": 0, "file_name": "b.jpg"},
        ],
        "annotations": [{"image_id": "x", "category_id": "1", "bbox": [1, 2, "3", 4.5]}],
    }
)
YOLO = "1 0.5 0.5 0.5 0.25\n0 0.1 0.2 0.3 0.2 0.2 0.4\n"
KAIST = """% bbGt version=3
person 1 2 3 4 0 0 0 0 0 0 0
people 1 2 3 4 0 0 0 0 0 0 0
cyclist 1 2 3 4 0 0 0 0 0 1 0
"""
VEDAI = "290.3 504.6 3.01 2 1 0 277 303 304 279 502 498 508 511\n"
SAMPLES = [
    *exports.SAMPLES,
    ("a.xml", VOC),
    ("a.json", COCO),
    ("a.txt", YOLO),
    ("a.txt", KAIST),
    ("a.txt", VEDAI),
]


def loaded(folder, files, encoding="utf-8", **options):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(encoding))
    return load_labels(folder, **options)


@pytest.mark.parametrize(
    ("place", "kind", "frame", "first"),
    [
        ("layouts/LLVIP/Annotations", "VOC", "train/010001", LabelledBox("person", (287, 428, 351, 662))),
        ("layouts/LLVIP", "VOC", "train/010001", LabelledBox("person", (287, 428, 351, 662))),
        ("layouts/VEDAI", "VEDAI", "Vehicules512/00000000", LabelledBox("truck", (277, 498, 304, 511))),
        ("layouts/M3FD", "COCO", "00388", LabelledBox("People", (140, 353, 224, 540))),
        ("layouts/FLIR/thermal.json", "COCO", "FLIR_09061", LabelledBox("car", (315, 232, 343, 252))),
        ("layouts/VEDAI/Annotations512", "VEDAI", "00000000_co", LabelledBox("truck", (277, 498, 304, 511))),
        ("layouts/MSRS", "YOLO", "00004N", LabelledBox("person", (0.7950, 0.4210, 0.8772, 0.7245))),
    ],
)
def test_published_labels_read_as_they_are(data, place, kind, frame, first):
    labels = load_labels(data / place)
    found = labels.images[labels.find(frame)].objects[0]
    assert (labels.kind, found.name) == (kind, first.name)
    assert found.box == pytest.approx(first.box, abs=1e-4)


def test_a_data_yaml_leads_to_its_labels_and_names(data):
    labels = load_labels(data / "street/data.yaml")
    assert (len(labels.images), labels.classes) == (75, ["person", "bicycle", "car"])
    assert labels == load_labels(data / "street/labels/val")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_voc_in_any_encoding(tmp_path, encoding):
    objects = [LabelledBox("piéton", (10, 20.5, 30, 40)), LabelledBox("car", (1, 2, 4, 3), crowd=True)]
    assert loaded(tmp_path, {"a.xml": VOC}, encoding).images == {"a": ImageLabels(objects, (100, 50))}


def test_coco_with_loose_types(tmp_path):
    labels = loaded(tmp_path, {"a.json": COCO})
    assert labels.images[labels.find("a")] == ImageLabels(
        [LabelledBox("person", (1, 2, 4, 6.5))], (100, 50), "x"
    )
    assert labels.images[labels.find("b")].objects == []


@pytest.mark.parametrize(
    "line",
    [
        "1  0.5  0.5  0.5  0.25  \r\n\r\n",
        "1.0\t.5\t5e-1\t0.5\t0.25\t0.9",
        "1,0.5,0.5,0.5,0.25",
        "1 0,5 0,5 0,5 0,25",
        "1;0,5;0,5;0,5;0,25",
        "1 0.25 0.375 0.75 0.375 0.5 0.625",
    ],
)
@pytest.mark.parametrize(
    "names", ["person\ntraffic light\n", "1 traffic light\r\n0 person", "0: person\n1: traffic light"]
)
def test_yolo_as_people_save_it(tmp_path, line, names):
    labels = loaded(tmp_path, {"a.txt": line, "b.txt": "", "classes.txt": names, "train.txt": "images/a.jpg"})
    assert labels.images == {
        "a": ImageLabels([LabelledBox("traffic light", (0.25, 0.375, 0.75, 0.625))], (1, 1)),
        "b": ImageLabels([], (1, 1)),
    }


def test_rows_that_stand_twice_are_read_once_and_no_names_get_no_note(tmp_path):
    with listening() as heard:
        labels = loaded(tmp_path, {"a.txt": YOLO * 2})
    assert len(labels.images["a"].objects) == 2
    (said,) = heard.notes
    assert "repeat another's class and box are left out (2)" in said


def test_kaist_in_text_and_xml(tmp_path):
    labels = loaded(
        tmp_path / "text", {"set00_V000_I00001.txt": KAIST, "set00_V000_I00002.txt": "% bbGt version=3"}
    )
    box = (1, 2, 4, 6)
    objects = labels.images[labels.find("set00/V000/visible/I00001")].objects
    assert objects == [
        LabelledBox("person", box),
        LabelledBox("person", box, True),
        LabelledBox("cyclist", box, True),
    ]
    box_xml = "<bndbox><x>1</x><y>2</y><w>3</w><h>4</h></bndbox>"
    xml = f"<annotation><object><name>person</name>{box_xml}</object></annotation>"
    assert loaded(tmp_path / "xml", {"a.xml": xml}).images["a"].objects == [LabelledBox("person", box)]


def test_vedai_s_file_of_all_images_gives_the_same_boxes(tmp_path):
    joined = {"annotation512.txt": "00000007 290.3 504.6 3.01 277 303 304 279 502 498 508 511 2 1 0"}
    expected = {"00000007": ImageLabels([LabelledBox("truck", (277, 498, 304, 511))])}
    assert loaded(tmp_path, joined).images == expected
    assert loaded(tmp_path, {"00000007.txt": VEDAI, "fold01.txt": "00000007\n"}).images == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "\n0 0.5 0.5 0.1"}, r"a.txt:2: .* 4 fields"),
        ({"a.txt": "0 100 100 20 20"}, "look like pixels"),
        ({"a.txt": "0 0.5 nan 0.1 0.1"}, "'nan' should be a number"),
        ({"a.txt": "2 0.5 0.5 0.1 0.1", "classes.txt": "a\nb"}, "a.txt:1: there is no class 2"),
        ({"a.json": "[]"}, "no COCO annotation file"),
        ({"a.json": "[" * 100_000}, "nested too deeply"),
        ({"a.json": COCO.replace('"image_id": "x"', '"image_id": 9')}, "lists no image 9"),
        ({"a.json": COCO, "b.json": COCO}, "Name one of them"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'}, "XML entities"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b SYSTEM "b.md">]><annotation>&b;</annotation>'}, "XML entities"),
        ({"a.xml": VOC[:-30]}, "a.xml:7: this is not valid XML"),
        ({"a.xml": ""}, "a.xml is empty"),
        ({"a.json": COCO.replace('"car"', '" "')}, '"name" is empty'),
        ({"a.json": "// mine\n" + COCO}, "near '// mine"),
        ({"a.json": json.dumps(json.loads(COCO) | {"annotations": []})}, 'has no "annotations"'),
        ({"a.xml": "<svg/>"}, "not VOC's <annotation> or CVAT's"),
        ({"a.md": ""}, "holds no labels"),
    ],
)
def test_wrong_labels_say_where(tmp_path, files, message):
    with pytest.raises(FlowdetError, match=message):
        loaded(tmp_path, files)


def test_stems_that_repeat_across_folders_are_not_confused():
    labels = Labels("YOLO", {"set00/I0": ImageLabels(), "set01/I0": ImageLabels()})
    assert (labels.find("kaist/set01/I0"), labels.find("set02/I0")) == ("set01/I0", None)
    with pytest.raises(FlowdetError, match="could have any of"):
        labels.find("I0")


PIECES = st.sampled_from(
    [
        b"",
        b"null",
        b"[]",
        b"{}",
        b"-1",
        b"1e999",
        b"NaN",
        b"true",
        b'"',
        b"<",
        b" ",
        b"\n",
        b"\0",
        b"9" * 5000,
        "²".encode(),
    ]
)


@settings(max_examples=400)
@given(
    sample=st.sampled_from(
        [*SAMPLES, ("classes.txt", "0 a\n1 b"), ("data.yaml", "names: {0: a, 1: b}\nnc: 2")]
    ),
    edits=st.lists(
        st.tuples(st.integers(0, 500), st.integers(0, 6), PIECES | st.binary(max_size=3)), max_size=3
    ),
)
def test_damaged_labels_give_a_result_or_a_clear_error(tmp_path_factory, sample, edits):
    name, data = sample[0], sample[1].encode()
    for at, length, piece in edits:
        at %= len(data) + 1
        data = data[:at] + piece + data[at + length :]
    folder = tmp_path_factory.getbasetemp() / "fuzz" / name
    folder.mkdir(parents=True, exist_ok=True)
    if not name.startswith("a."):
        (folder / "a.txt").write_text(YOLO)
    (folder / name).write_bytes(data)
    try:
        labels = load_labels(folder)
    except FlowdetError as error:
        assert str(folder) in str(error)
    else:
        boxes = [one.box for truth in labels.images.values() for one in truth.objects]
        assert all(x1 <= x2 and y1 <= y2 for x1, y1, x2, y2 in boxes)
