nodes:
  read: {type: nodes.py:ticks}
  detect: {type: nodes.py:nothing, inputs: {image: read}}
  draw: {type: draw, inputs: {detections: detect, image: read}}
