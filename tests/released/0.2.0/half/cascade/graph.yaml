version: 1
description: A detector, then any classifier on a crop of each box. Needs classifier=FILE.onnx.
devices:
  ps: {}
  pl: {}
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {image: /proc/self/cwd/inputs/photos}
    replicas: auto
    device: ps
  pre:
    type: preprocess
    inputs: {image: read.image}
    options: {model: @HERE@/models/yolov5.onnx, family: null, size: null, pad: null}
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
  crop:
    type: crop
    inputs: {image: read.image, detections: nms.detections}
    options:
      model: @HERE@/models/classifier.onnx
      size: null
      mean: [0]
      std: [1]
    replicas: auto
    device: ps
  classifier:
    type: onnx
    inputs: {input: crop.crops}
    options: {model: @HERE@/models/classifier.onnx, backend: onnxruntime}
    batch: {size: 16, wait_ms: 0.0}
    replicas: auto
    device: npu
    map: [input]
  classify:
    type: classify
    inputs: {detections: nms.detections, scores: classifier.output}
    options:
      names: [r, g, b]
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: classify.detections, geometry: pre.geometry}
    options:
      formats: [jsonl]
    device: ps
