params: {source: MovesAfter}
window: 16
nodes:
  read: {type: "nodes.py:${source}"}
  total: {type: nodes.py:Total, inputs: {detections: read}}
  write: {type: writer, inputs: {detections: total}, options: {formats: [jsonl, csv, coco]}}
  keep: {type: record, inputs: {value: total}}
  stall: {type: nodes.py:stall, inputs: {detections: read}}
