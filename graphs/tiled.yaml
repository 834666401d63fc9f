version: 1
description: Large pictures, such as aerial ones, cut into overlapping tiles so that small objects are found.
params:
  source: synthetic         # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  model: dod-n-rgb          # an ONNX file; dod-n-rgb and dod-n-ir are the bundled model with one camera black
  tile: 640                 # a tile's side, in the picture's pixels
  overlap: 0.2
  whole: true               # also look at the whole picture, for objects larger than a tile
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
include:                    # adds pre, make, npu, detpost and nms, their devices, and params such as conf:
  detector: {image: tile.tiles}   # see parts/detector.yaml, or "flowdet nodes detector"
nodes:
  read:
    type: reader
    options:
      paths: {image: "${source}"}
    replicas: auto
    device: ps
  tile:
    type: tile
    inputs: {image: read.image}
    options: {size: "${tile}", overlap: "${overlap}", whole: "${whole}"}
    replicas: auto
    device: ps
  npu: {map: image}         # a picture's tiles spread over the replicas
  merge:
    type: merge
    inputs: {detections: nms.detections, places: tile.places}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: merge.detections, geometry: tile.size}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: merge.detections, image: read.image}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
