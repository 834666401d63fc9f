version: 1
description: A detector for each of RGB and thermal, their boxes merged by weighted fusion.
params:
  rgb: synthetic
  ir: synthetic
  rgb_model: dod-n-rgb      # any one-input detectors; these are the bundled model with one camera black
  ir_model: dod-n-ir
  conf: 0.25
  iou: 0.45
  backend: onnxruntime
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # for both models; nms_ir.names=a,b sets one node alone
  names: null
  anchors: null
  family: null
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
    replicas: auto
    device: ps
  rgb:                      # becomes pre_rgb, make_rgb, npu_rgb, detpost_rgb and nms_rgb: see parts/detector.yaml
    type: detector
    inputs: {image: read.rgb}
    options:
      {model: "${rgb_model}", family: "${family}", size: "${size}", names: "${names}", anchors: "${anchors}",
       conf: "${conf}", iou: "${iou}", backend: "${backend}", pad: "${pad}"}
  ir:                       # becomes pre_ir, make_ir, npu_ir, detpost_ir and nms_ir
    type: detector
    inputs: {image: read.ir}
    options:
      {model: "${ir_model}", family: "${family}", size: "${size}", names: "${names}", anchors: "${anchors}",
       conf: "${conf}", iou: "${iou}", backend: "${backend}", pad: "${pad}"}
  fuse:
    type: fuse
    inputs: {rgb: rgb.detections, ir: ir.detections}
    options:
      weights: {rgb: 1, ir: 1}
      score: max            # an object that one camera saw keeps its score; mean would halve it
      models: ["${rgb_model}", "${ir_model}"]
    replicas: auto
    device: ps
  write:
    type: writer
    inputs: {detections: fuse.detections, geometry: rgb.geometry}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: fuse.detections, rgb: read.rgb, ir: read.ir}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
