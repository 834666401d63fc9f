version: 1
description: One camera through any supported detector.
params:
  source: synthetic         # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  model: dod-n-rgb          # an ONNX file; dod-n-rgb and dod-n-ir are the bundled model with one camera black
include:                    # these add nodes, and params such as conf and draw: "flowdet nodes NAME" prints one
  detector: {image: read.image}                                           # pre, make, npu, detpost and nms
  results: {detections: nms, geometry: pre.geometry, image: read.image}   # write, draw and video
nodes:
  read:
    type: reader
    options:
      paths: {image: "${source}"}
    replicas: auto
    device: ps
