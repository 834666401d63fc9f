version: 1
window: 16
nodes:
  read:
    each: {gate: null, front door: null}
  gate:
    type: @HERE@/user/nodes.py:MovesAfter
    options: {first: 100, count: 7}
  front door: {type: '@HERE@/user/nodes.py:MovesAfter'}
  total:
    type: @HERE@/user/nodes.py:Total
    inputs:
      detections: [gate.detections, front door.detections]
    process: cheap
    per_source: true
  boxes:
    type: @HERE@/user/windows.py:boxes_of
    inputs: {detections: total.detections}
    process: cheap
  area:
    type: @HERE@/user/windows.py:area
    inputs: {box: boxes.value}
    options: {scale: 2}
    replicas: 2
    map: [box]
  joined:
    type: @HERE@/user/windows.py:with_areas
    inputs: {detections: total.detections, areas: area.value}
  write:
    type: writer
    inputs: {detections: joined.value}
  stall:
    type: @HERE@/user/nodes.py:stall
    inputs:
      detections: [gate.detections, front door.detections]
    replicas: 2
  window:
    type: @HERE@/user/windows.py:Window
    inputs:
      detections: [gate.detections, front door.detections]
  boxes_half:
    type: @HERE@/user/windows.py:boxes_of
    inputs: {detections: window.detections}
  area_half:
    type: @HERE@/user/windows.py:area
    inputs: {box: boxes_half.value}
    options: {scale: 0.5}
    map: [box]
  joined_half:
    type: @HERE@/user/windows.py:with_areas
    inputs: {detections: window.detections, areas: area_half.value}
  windows:
    type: writer
    inputs: {detections: joined_half.value}
    options: {folder: windows}
