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
KITTI = """Car 0.00 0 -1.57 10.00 20.00 40.00 60.00 1.52 1.63 3.88 0.47 1.49 69.44 -1.56
Van 0.10 2 1.85 50.00 20.00 80.00 60.00 2.21 1.90 5.08 -16.53 2.39 58.49 1.57
DontCare -1 -1 -10 0.00 70.00 90.00 99.00 -1 -1 -1 -1000 -1000 -1000 -10
"""
VISDRONE = "0,70,90,29,0,0,0,0\n10,20,30,40,1,4,0,1,\n50,20,30,40,0,2,1,2\n50,20,30,40,1,11,0,0\n"
MOT = """1,1,11,21,30,40,1,1,0.86
1,2,51,21,30,40,0,7,1
1,3,1,71,90,29,0,3,1
2,1,11,21,30,40,0,1,0.1
"""
SAMPLES = [
    ("a.txt", KITTI),
    ("a.txt", VISDRONE),
    ("a.txt", MOT),
    (
        "a.xml",
        cvat_images('<box label="a" xtl="1" ytl="2" xbr="3" ybr="4"/><polygon label="a" points="1,2"/>'),
    ),
    ("a.xml", cvat_video([(0, 1, 0), (3, 4, 1)])),
    ("a.json", labelme(("circle", [[5, 5], [8, 9]]))),
    ("a.json", json.dumps([studio_task(CAR)])),
    ("a.json", json.dumps([studio_min_task(CAR)])),
]
