version: 1
description: Two RGB + thermal cameras that share one NPU.
params:
  left_rgb: synthetic
  left_ir: synthetic
  right_rgb: synthetic
  right_ir: synthetic
  model: auto               # an ONNX file, dod-n or dod-n-int8; auto takes the faster of those two here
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
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {slots: 1}           # one frame at a time, from either camera
nodes:
  left:
    type: reader
    options:
      paths: {rgb: "${left_rgb}", ir: "${left_ir}"}
    replicas: auto
    device: ps
  right:
    type: reader
    options:
      paths: {rgb: "${right_rgb}", ir: "${right_ir}"}
      seed: 1               # other synthetic scenes than the left one's
    replicas: auto
    device: ps
  rgb:                      # a list merges the cameras; each result names its source
    type: branch
    inputs: {image: [left.rgb, right.rgb]}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  ir:
    type: branch
    inputs: {image: [left.ir, right.ir]}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  npu:
    type: npu
    inputs: {rgb: rgb.tensor, ir: ir.tensor}
    options: {model: "${model}", family: "${family}", backend: "${backend}", pictures: 2}
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {model: "${model}", family: "${family}", anchors: "${anchors}", conf: "${conf}"}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: rgb.geometry}
    options:
      {model: "${model}", family: "${family}", anchors: "${anchors}", names: "${names}", conf: "${conf}", iou: "${iou}"}
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: nms.detections, geometry: rgb.geometry}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: nms.detections, rgb: [left.rgb, right.rgb], ir: [left.ir, right.ir]}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
