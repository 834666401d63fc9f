version: 1
description: One camera through any supported detector.
params:
  source: synthetic         # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  model: dod-n-rgb          # an ONNX file; dod-n-rgb and dod-n-ir are the bundled model with one camera black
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
      paths: {image: "${source}"}
    replicas: auto
    device: ps
  pre:
    type: preprocess
    inputs: {image: read.image}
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
    inputs: {detections: nms.detections, image: read.image}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
