version: 1
description: A one-input detector, from a picture to its detections.
params:
  model: null
  family: null
  size: null
  pad: null
  names: null
  anchors: null
  conf: 0.25
  iou: 0.45
  backend: onnxruntime
inputs: [image]
devices:
  ps: {}
  pl: {}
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
outputs: {detections: nms.detections, geometry: pre.geometry}
