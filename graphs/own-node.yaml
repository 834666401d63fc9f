version: 1
description: dod with a node of your own, which marks and counts the objects inside a zone.
params:
  rgb: synthetic            # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  ir: synthetic
  zone: [0.25, 0.4, 0.75, 1]    # left, top, right and bottom, as shares of the picture
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
  conf: 0.25
  iou: 0.45
  backend: onnxruntime      # or openvino
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
    replicas: auto
    device: ps
  rgb:                      # becomes pre_rgb and make_rgb: see parts/branch.yaml, or "flowdet nodes branch"
    type: branch
    inputs: {image: read.rgb}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  ir:                       # becomes pre_ir and make_ir
    type: branch
    inputs: {image: read.ir}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  npu:
    type: npu
    inputs: {rgb: rgb.tensor, ir: ir.tensor}
    options: {model: "${model}", family: "${family}", backend: "${backend}", pictures: 2}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {anchors: "${anchors}"}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: rgb.geometry}
    options: {names: "${names}", conf: "${conf}", iou: "${iou}"}
    replicas: auto
    device: ps
  zone:
    type: zone.py:Zone          # a class in a file beside this one; copy both to start your own
    inputs: {detections: nms.detections, geometry: rgb.geometry}
    options: {area: "${zone}"}
    device: ps
  write:
    type: writer
    inputs: {detections: zone.detections, geometry: rgb.geometry}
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
