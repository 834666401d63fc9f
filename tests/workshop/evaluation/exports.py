"""What labelling tools export, for images of 200 by 100 pixels."""

import json

SIZE = {"original_width": 200, "original_height": 100}
RECTANGLE = {"x": 10, "y": 20, "width": 20, "height": 10, "rotation": 0}  # in percent


def cvat_images(shapes, name="a.png", meta=""):
    return (
        f"<annotations><meta><task>{meta}<labels><label><name>bus</name></label></labels></task></meta>"
        f'<image name="{name}" width="200" height="100">{shapes}</image></annotations>'
    )


def cvat_video(boxes, meta="<size>5</size>", source="<source>clip.mp4</source>"):
    """`boxes` are (frame, left edge, outside)."""
    track = "".join(
        f'<box frame="{n}" outside="{outside}" xtl="{x}" ytl="0" xbr="{x + 5}" ybr="5"/>'
        for n, x, outside in boxes
    )
    size = "<original_size><width>200</width><height>100</height></original_size>"
    return (
        f"<annotations><meta><task>{meta}{size}{source}</task></meta>"
        f'<track id="0" label="car">{track}</track></annotations>'
    )


def labelme(*shapes):
    shapes = [
        {"label": "car", "shape_type": kind, "points": points, "group_id": 1} for kind, points in shapes
    ]
    return json.dumps({"shapes": shapes, "imagePath": "old.png", "imageWidth": 200, "imageHeight": 100})


def studio_task(*values, image="/data/upload/3/5c1e9a07-a.png", **more):
    result = [{"id": "r", **SIZE, "value": value} for value in values]
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": result}], **more}


def studio_min_task(*values, image="/data/upload/3/5c1e9a07-a.png"):
    return {"id": 1, "image": image, "label": [value | SIZE for value in values], "annotator": 1}


CAR = RECTANGLE | {"rectanglelabels": ["car"]}
SAMPLES = [
    (
        "a.xml",
        cvat_images('<box label="a" xtl="1" ytl="2" xbr="3" ybr="4"/><polygon label="a" points="1,2"/>'),
    ),
    ("a.xml", cvat_video([(0, 1, 0), (3, 4, 1)])),
    ("a.json", labelme(("circle", [[5, 5], [8, 9]]))),
    ("a.json", json.dumps([studio_task(CAR)])),
    ("a.json", json.dumps([studio_min_task(CAR)])),
]
