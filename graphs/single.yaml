version: 1
description: One camera through any supported detector.
params:
  source: synthetic         # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  model: dod-t-rgb          # an ONNX file or hf://OWNER/REPO/FILE; the bundled one knows three street classes
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
include:                    # adds pre, make, npu, detpost and nms, their devices, and params such as conf:
  detector: {image: read.image}   # see parts/detector.yaml, or "flowdet nodes detector"
nodes:
  read:
    type: reader
    options:
      paths: {image: "${source}"}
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
    inputs: {detections: nms.detections, image: read.image}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
