version: 1
description: A detector of RGB + thermal pairs, from the two pictures to their detections.
params:
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
  conf: 0.25
  iou: 0.45
  backend: onnxruntime      # or openvino
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
inputs: [rgb, ir]
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {}
nodes:
  rgb:                      # becomes pre_rgb and make_rgb: see parts/branch.yaml, or "flowdet nodes branch"
    type: branch
    inputs: {image: inputs.rgb}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  ir:                       # becomes pre_ir and make_ir
    type: branch
    inputs: {image: inputs.ir}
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
outputs: {detections: nms.detections, geometry: rgb.geometry}
