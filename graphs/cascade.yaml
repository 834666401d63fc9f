version: 1
description: A detector, then any classifier on a crop of each box. Needs classifier=FILE.onnx.
params:
  source: synthetic         # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  model: dod-n-rgb          # an ONNX file; dod-n-rgb and dod-n-ir are the bundled model with one camera black
  classifier: null          # no classifier is bundled
  kinds: null               # its class names: a,b,c or a file of them
  crop: null                # its input size, if it does not state one
  mean: [0]                 # it is given RGB as (pixel / 255 - mean) / std; for ImageNet weights,
  std: [1]                  # mean=0.485,0.456,0.406 std=0.229,0.224,0.225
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
  crop:
    type: crop
    inputs: {image: read.image, detections: nms.detections}
    options: {model: "${classifier}", size: "${crop}", mean: "${mean}", std: "${std}"}
    replicas: auto
    device: ps
  classifier:
    type: onnx
    inputs: {input: crop.crops}
    options: {model: "${classifier}", backend: "${backend}"}
    map: input              # a frame's crops spread over the replicas,
    batch: {size: 16, wait_ms: 0}   # and those that queue go together, whatever their frame
    replicas: auto
    device: npu
  classify:
    type: classify
    inputs: {detections: nms.detections, scores: classifier.output}
    options: {names: "${kinds}"}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: classify.detections, geometry: pre.geometry}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: classify.detections, image: read.image}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
