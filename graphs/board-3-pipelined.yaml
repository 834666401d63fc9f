version: 1
description: The board's third step, with four input workers ahead of the NPU. Simulate it with --timings 100tai.
params:
  rgb: synthetic            # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  ir: synthetic
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
  conf: 0.25
  iou: 0.45
  backend: onnxruntime      # or openvino
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
  draw: false               # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
window: 4                   # new in this step: a pair for each of their input workers
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {slots: 1}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
    replicas: 1
    device: ps
  rgb:                      # becomes pre_rgb and make_rgb: see parts/branch.yaml, or "flowdet nodes branch"
    type: branch
    inputs: {image: read.rgb}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
    replicas: 2             # new in this step
    device: ps              # packing runs on the ARM cores too
  ir:                       # becomes pre_ir and make_ir
    type: branch
    inputs: {image: read.ir}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
    replicas: 2             # new in this step
    device: ps              # packing runs on the ARM cores too
  npu:
    type: npu
    inputs: {rgb: rgb.tensor, ir: ir.tensor}
    options: {model: "${model}", family: "${family}", backend: "${backend}", pictures: 2}
    replicas: 1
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
  write:
    type: writer
    inputs: {detections: nms.detections, geometry: rgb.geometry}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: nms.detections, rgb: read.rgb, ir: read.ir}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
