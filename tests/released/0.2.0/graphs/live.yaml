version: 1
description: dod on two cameras, unattended, with a line counter, rotating files and a ZeroMQ feed.
extends: dod
params:
  line: [0.5, 0, 0.5, 1]        # from x, y to x, y, as shares of the picture
  publish: false                # true sends the detections to other programs, on tcp://127.0.0.1:5555
nodes:
  read:
    options:
      camera: true              # video files and the generated street also play as a camera would
      carry_on: true            # one silent camera does not stop the other
      count: 150                # five seconds of the generated street, when no camera is given
  count:
    type: line_counter.py:LineCounter     # a node of your own; copy it along with this file
    inputs: {detections: nms.detections, geometry: rgb.geometry}
    options: {line: "${line}"}
    device: ps
  write:
    inputs: {detections: count.detections}
    options: {rotate_mb: 100, keep: 20}
  publish:
    type: publish
    when: ${publish}
    inputs: {detections: count.detections, geometry: rgb.geometry}
    device: ps
  draw:
    inputs: {detections: count.detections}
    options: {max_height: 720}
    replicas: 1
    lossy: true                 # drawing and encoding skip frames rather than slow the detection
  video: {options: {rotate_s: 600, keep: 144}}   # the last 24 hours
