version: 1
description: A detector of one picture, from the picture to its detections.
params:
  model: null               # an ONNX file, or a bundled model's name
  conf: 0.25
  iou: 0.45
  backend: onnxruntime      # or openvino
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
inputs: [image]
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {}
nodes:
  pre:
    type: preprocess
    inputs: {image: inputs.image}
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
    options: {anchors: "${anchors}"}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: pre.geometry}
    options: {names: "${names}", conf: "${conf}", iou: "${iou}"}
    replicas: auto
    device: ps
outputs: {detections: nms.detections, geometry: pre.geometry}
