version: 1
description: A detector of RGB + thermal pairs, with the params of detector.
extends: ./detector.yaml
params:
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
inputs: [rgb, ir]
nodes:
  pre: null                 # each picture has a branch of its own instead
  make: null
  rgb:                      # becomes pre_rgb and make_rgb
    type: branch
    inputs: {image: inputs.rgb}
    options: &for-the-model {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  ir:                       # becomes pre_ir and make_ir
    type: branch
    inputs: {image: inputs.ir}
    options: *for-the-model
  npu:
    inputs: {image: null, rgb: rgb.tensor, ir: ir.tensor}
    options: {pictures: 2}
  nms:
    inputs: {geometry: rgb.geometry}
outputs: {detections: nms.detections, geometry: rgb.geometry}
