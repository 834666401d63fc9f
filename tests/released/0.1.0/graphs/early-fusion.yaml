version: 1
description: RGB and thermal stacked into one input of 4 or 6 channels. Needs model=FILE.onnx.
params:
  rgb: synthetic
  ir: synthetic
  model: null               # no such model is bundled
  conf: 0.25
  iou: 0.45
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco and csv
  backend: onnxruntime      # or openvino
  pad: null                 # centre or corner; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
devices:
  ps: {}
  pl: {}
  npu: {}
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
  pre:
    type: preprocess
    inputs: {image: stack.image}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
    replicas: auto
    device: ps
  make:
    type: imgmake
    inputs: {image: pre.image}
    replicas: auto
    device: pl
  npu:
    type: npu
    inputs: {image: make.tensor}
    options: {model: "${model}", family: "${family}", backend: "${backend}", pictures: 1}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {model: "${model}", family: "${family}", anchors: "${anchors}", conf: "${conf}"}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: pre.geometry}
    options:
      {model: "${model}", family: "${family}", anchors: "${anchors}", names: "${names}", conf: "${conf}", iou: "${iou}"}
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
