version: 1
description: Two RGB + thermal cameras that share one NPU.
params:
  left_rgb: synthetic
  left_ir: synthetic
  right_rgb: synthetic
  right_ir: synthetic
  model: auto               # an ONNX file, dod-n or dod-n-int8; auto takes the faster of those two here
include:                    # a list merges the cameras; each result names its source
  pair-detector: {rgb: [left.rgb, right.rgb], ir: [left.ir, right.ir]}
  results: {detections: nms, geometry: rgb.geometry, rgb: [left.rgb, right.rgb], ir: [left.ir, right.ir]}
devices:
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
  npu: {replicas: 1}
