version: 1
description: RGB and thermal stacked into one input of 4 or 6 channels. Needs model=FILE.onnx.
devices:
  ps: {}
  pl: {}
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: /proc/self/cwd/inputs/photos, ir: /proc/self/cwd/inputs/photos-ir}
    replicas: auto
    device: ps
  stack:
    type: stack
    inputs: {rgb: read.rgb, ir: read.ir}
    options: {model: @HERE@/models/fused.onnx, family: null}
    replicas: auto
    device: ps
  pre:
    type: preprocess
    inputs: {image: stack.image}
    options: {model: @HERE@/models/fused.onnx, family: null, size: null, pad: null}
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
    options: {model: @HERE@/models/fused.onnx, family: null, backend: onnxruntime, pictures: 1}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {model: @HERE@/models/fused.onnx, family: null, anchors: null, conf: 0.25}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: pre.geometry}
    options: {model: @HERE@/models/fused.onnx, family: null, anchors: null, names: null, conf: 0.25,
      iou: 0.45}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: nms.detections, geometry: pre.geometry}
    options:
      formats: [jsonl]
    device: ps
