version: 1
description: RGB + thermal pairs through a two-input detector, as on the board.
params:
  rgb: synthetic            # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  ir: synthetic
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
include:                    # these add nodes, and params such as conf and draw: "flowdet nodes NAME" prints one
  pair-detector: {rgb: read.rgb, ir: read.ir}     # pre_rgb, make_rgb, pre_ir, make_ir, npu, detpost and nms
  results: {detections: nms, geometry: rgb.geometry, rgb: read.rgb, ir: read.ir}    # write, draw and video
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
    replicas: auto
    device: ps
