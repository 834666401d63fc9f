version: 1
description: RGB + thermal pairs through a two-input detector, as on the board.
devices:
  ps: {}
  pl: {}
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: synthetic, ir: synthetic}
      count: 4
    replicas: auto
    device: ps
  pre_rgb:
    type: preprocess
    inputs: {image: read.rgb}
    options: {model: dod-n, family: null, size: 256, pad: null}
    replicas: auto
    device: ps
  make_rgb:
    type: imgmake
    inputs: {image: pre_rgb.image}
    replicas: auto
    device: pl
  pre_ir:
    type: preprocess
    inputs: {image: read.ir}
    options: {model: dod-n, family: null, size: 256, pad: null}
    replicas: auto
    device: ps
  make_ir:
    type: imgmake
    inputs: {image: pre_ir.image}
    replicas: auto
    device: pl
  npu:
    type: npu
    inputs: {rgb: make_rgb.tensor, ir: make_ir.tensor}
    options: {model: dod-n, family: null, backend: onnxruntime, pictures: 2}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {model: dod-n, family: null, anchors: null, conf: 0.25}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: pre_rgb.geometry}
    options: {model: dod-n, family: null, anchors: null, names: null, conf: 0.25, iou: 0.45}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: nms.detections, geometry: pre_rgb.geometry}
    options:
      formats: [jsonl, csv, coco, yolo, board]
    device: ps
