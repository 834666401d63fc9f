version: 1
description: Writes detections to files, and draws them on the pictures.
params:
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv and mot
inputs: [detections, geometry, rgb, ir, image]   # to draw on: rgb and ir, or image
devices:
  ps: {}
nodes:
  write:
    type: writer
    inputs: {detections: inputs.detections, geometry: inputs.geometry}
    options: {formats: "${formats}"}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: inputs.detections, rgb: inputs.rgb, ir: inputs.ir, image: inputs.image}
    replicas: auto
    device: ps
  video:                    # an MP4 of the pictures, when the input is video
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    device: ps
