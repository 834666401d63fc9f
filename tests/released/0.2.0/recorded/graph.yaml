version: 1
description: One camera through any supported detector.
devices:
  ps: {}
  pl: {}
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {image: @HERE@/inputs/photos}
    replicas: auto
    device: ps
  pre:
    type: preprocess
    inputs: {image: read.image}
    options: {model: @HERE@/models/yolov5.onnx, family: null, size: null, pad: corner}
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
    options: {model: @HERE@/models/yolov5.onnx, family: null, backend: onnxruntime, pictures: 1}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {model: @HERE@/models/yolov5.onnx, family: null, anchors: null, conf: 0.25}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: pre.geometry}
    options: {model: @HERE@/models/yolov5.onnx, family: null, anchors: null, names: null, conf: 0.25,
      iou: 0.45}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: nms.detections, geometry: pre.geometry}
    options:
      formats: [jsonl]
    device: ps
  record_npu_heads:
    type: record
    inputs: {value: npu.heads}
    options: {name: npu.heads}
  record_pre_geometry:
    type: record
    inputs: {value: pre.geometry}
    options: {name: pre.geometry}
