version: 1
description: Two RGB + thermal cameras that share one NPU.
params:
  left_rgb: synthetic
  left_ir: synthetic
  right_rgb: synthetic
  right_ir: synthetic
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
include:                    # read.rgb merges the cameras; each result names its source
  pair-detector: {rgb: read.rgb, ir: read.ir}
  results: {detections: nms, geometry: rgb.geometry, rgb: read.rgb, ir: read.ir}
devices:
  npu: {slots: 1}           # one frame at a time, from either camera
nodes:
  read:
    type: reader
    each:                   # a source for each line. The seed gives the right one other synthetic scenes
      left: {rgb: "${left_rgb}", ir: "${left_ir}", seed: null}
      right: {rgb: "${right_rgb}", ir: "${right_ir}", seed: 1}
    options:
      paths: {rgb: "${each.rgb}", ir: "${each.ir}"}
      seed: ${each.seed}
    replicas: auto
    device: ps
  npu: {replicas: 1}
