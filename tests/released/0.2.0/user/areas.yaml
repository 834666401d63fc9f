# A sub-graph that maps.
params: {scale: 1}
inputs: [detections]
outputs: {detections: joined}
nodes:
  boxes: {type: windows.py:boxes_of, inputs: {detections: inputs.detections}}
  area: {type: windows.py:area, inputs: {box: boxes}, map: box, options: {scale: "${scale}"}}
  joined: {type: windows.py:with_areas, inputs: {detections: inputs.detections, areas: area}}
