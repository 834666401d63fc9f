version: 1
description: dod with a node of your own, which marks and counts the objects inside a zone.
extends: dod
params:
  zone: [0.25, 0.4, 0.75, 1]    # left, top, right and bottom, as shares of the picture
nodes:
  zone:
    type: zone.py:Zone          # a class in a file beside this one; copy both to start your own
    inputs: {detections: nms.detections, geometry: rgb.geometry}
    options: {area: "${zone}"}
    device: ps
  write: {inputs: {detections: zone.detections}}
