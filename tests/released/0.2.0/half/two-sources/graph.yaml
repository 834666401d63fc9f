version: 1
window: 16
nodes:
  left: {type: '@HERE@/user/nodes.py:MovesAfter'}
  right:
    type: @HERE@/user/nodes.py:MovesBefore
    options: {first: 100, count: 6}
  write:
    type: writer
    inputs:
      detections: [left.detections, right.detections]
  stall:
    type: @HERE@/user/nodes.py:stall
    inputs: {detections: left.detections}
