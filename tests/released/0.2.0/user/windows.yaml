extends: yard.yaml
params: {scale: 2}
nodes:
  gate: {options: {first: 100, count: 7}}
  shed: null
  window: {type: windows.py:Window, inputs: {detections: read}}
  half: {type: areas.yaml, inputs: {detections: window}, options: {scale: 0.5}}
  windows: {type: writer, inputs: {detections: half.detections}, options: {folder: windows}}
