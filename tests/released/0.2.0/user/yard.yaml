window: 16
include:
  areas.yaml: {detections: total}
nodes:
  read: {type: nodes.py:MovesAfter, each: {gate: {}, front door: {}, shed: {}}}
  total: {type: nodes.py:Total, inputs: {detections: read}, per_source: true, process: cheap}
  boxes: {process: cheap}
  area: {replicas: 2}
  write: {type: writer, inputs: {detections: joined}}
  stall: {type: nodes.py:stall, inputs: {detections: read}, replicas: 2}
