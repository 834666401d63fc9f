version: 1
description: A detector, then any classifier on a crop of each box. Needs classifier=FILE.onnx.
extends: single
params:
  classifier: null          # no classifier is bundled
  kinds: null               # its class names: a,b,c or a file of them
  crop: null                # its input size, if it does not state one
  mean: [0]                 # it is given RGB as (pixel / 255 - mean) / std; for ImageNet weights,
  std: [1]                  # mean=0.485,0.456,0.406 std=0.229,0.224,0.225
nodes:
  crop:
    type: crop
    inputs: {image: read.image, detections: nms.detections}
    options: {model: "${classifier}", size: "${crop}", mean: "${mean}", std: "${std}"}
    replicas: auto
    device: ps
  classifier:
    type: onnx
    inputs: {input: crop.crops}
    options: {model: "${classifier}", backend: "${backend}"}
    map: input              # a frame's crops spread over the replicas,
    batch: {size: 16, wait_ms: 0}   # and those that queue go together, whatever their frame
    replicas: auto
    device: npu
  classify:
    type: classify
    inputs: {detections: nms.detections, scores: classifier.output}
    options: {names: "${kinds}"}
    replicas: auto
    device: ps
  write: {inputs: {detections: classify.detections}}
  draw: {inputs: {detections: classify.detections}}
