version: 1
description: An emulation of the board's timing, with real reading and preprocessing before a 30.45 ms NPU.
params:
  rgb: synthetic            # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  ir: synthetic
  size: 640
devices:
  npu: {slots: 1}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
      count: 100
    replicas: auto
    device: ps
  rgb:                      # becomes pre_rgb and make_rgb
    type: branch
    inputs: {image: read.rgb}
    options: {size: "${size}"}
  ir:
    type: branch
    inputs: {image: read.ir}
    options: {size: "${size}"}
  npu:
    type: board.py:Hold
    inputs: {rgb: rgb.tensor, ir: ir.tensor}
    options: {ms: 30.45}    # the board's time for a pair, copying included
    device: npu
