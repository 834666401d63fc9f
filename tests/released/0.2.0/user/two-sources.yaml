window: 16
nodes:
  left: {type: nodes.py:MovesAfter}
  right: {type: nodes.py:MovesBefore, options: {first: 100, count: 6}}
  write: {type: writer, inputs: {detections: [left, right]}}
  stall: {type: nodes.py:stall, inputs: {detections: left}}
