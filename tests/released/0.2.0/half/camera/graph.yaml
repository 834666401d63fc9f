version: 1
window: 16
nodes:
  read: {type: '@HERE@/user/nodes.py:Camera'}
  total:
    type: @HERE@/user/nodes.py:Total
    inputs: {detections: read.detections}
  write:
    type: writer
    inputs: {detections: total.detections}
    options:
      formats: [jsonl, csv, coco]
  keep:
    type: record
    inputs: {value: total.detections}
  stall:
    type: @HERE@/user/nodes.py:stall
    inputs: {detections: read.detections}
