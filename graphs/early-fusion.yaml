version: 1
description: RGB and thermal stacked into one input of 4 or 6 channels. Needs model=FILE.onnx.
params:
  rgb: synthetic
  ir: synthetic
  model: null               # no such model is bundled
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
include:                    # adds pre, make, npu, detpost and nms, their devices, and params such as conf:
  detector: {image: stack.image}   # see parts/detector.yaml, or "flowdet nodes detector"
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
    replicas: auto
    device: ps
  stack:
    type: stack
    inputs: {rgb: read.rgb, ir: read.ir}
    options: {model: "${model}", family: "${family}"}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: nms.detections, geometry: pre.geometry}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: nms.detections, rgb: read.rgb, ir: read.ir}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
