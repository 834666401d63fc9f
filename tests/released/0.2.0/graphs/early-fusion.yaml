version: 1
description: RGB and thermal stacked into one input of 4 or 6 channels. Needs model=FILE.onnx.
params:
  rgb: synthetic
  ir: synthetic
  model: null               # no such model is bundled
include:
  detector: {image: stack.image}
  results: {detections: nms, geometry: pre.geometry, rgb: read.rgb, ir: read.ir}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
    replicas: auto
    device: ps
  stack:
    type: stack
    inputs: {rgb: read.rgb, ir: read.ir}
    options: {model: "${model}", family: "${family}"}
    replicas: auto
    device: ps
