version: 1
description: Large pictures, such as aerial ones, cut into overlapping tiles so that small objects are found.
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
  tile:
    type: tile
    inputs: {image: read.image}
    options: {size: 32, overlap: 0.2, whole: true}
    replicas: auto
    device: ps
  pre:
    type: preprocess
    inputs: {image: tile.tiles}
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
    map: [image]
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
      iou: 0.45, max_boxes: 2}
    replicas: auto
    device: ps
  merge:
    type: merge
    inputs: {detections: nms.detections, places: tile.places}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: merge.detections, geometry: tile.size}
    options:
      formats: [jsonl]
    device: ps
