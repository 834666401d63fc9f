"""Pascal VOC's XML, a file an image, and KAIST's form of it with x, y, w and h."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from flowdet.errors import FlowdetError
from flowdet.files.text import read_text
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox
from flowdet.media.labels.shapes import from_corners, is_set, number, size_or_none
from flowdet.media.labels.text_lines import kaist_object

_MAX_BYTES = 2**24
_MAX_CVAT_BYTES = 2**28  # one file holds all images


def read(root: Element, path: str) -> ImageLabels:
    objects = [_object(one, f"{path}: object {count}") for count, one in enumerate(root.findall("object"), 1)]
    return ImageLabels(objects, size_or_none(root.findtext("size/width"), root.findtext("size/height")))


def parse_xml(path: Path) -> Element:
    text = read_text(path, _MAX_CVAT_BYTES)
    if len(text) > _MAX_BYTES and "<annotations" not in text[:4096]:
        raise FlowdetError(f"{path}: a VOC file may be 16 MiB at most. Is this the right file?")
    if not text.strip():
        raise FlowdetError(f"{path} is empty. If its image holds no object, delete the file.")
    try:
        root: Element = fromstring(text.lstrip())
    except DefusedXmlException:
        raise FlowdetError(
            f"{path} declares XML entities, which labels may not. Remove its DOCTYPE."
        ) from None
    except ParseError as error:
        raise FlowdetError(f"{path}:{error.position[0]}: this is not valid XML: {error}.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _object(element: Element, where: str) -> LabelledBox:
    name, box = (element.findtext("name") or "").strip(), element.find("bndbox")
    if not name or box is None:
        raise FlowdetError(f"{where} should have a <name> and a <bndbox>.")
    difficult = is_set(element.findtext("difficult"))
    sized = box.find("w") is not None
    tags = ("x", "y", "w", "h") if sized else ("xmin", "ymin", "xmax", "ymax")
    values = [number(box.findtext(tag) or "", f"{where}, <{tag}>") for tag in tags]
    return (
        kaist_object(name, values, difficult)
        if sized
        else LabelledBox(name, from_corners(*values), difficult)
    )
