extends: dod
params: {conf: 0.4, model: dod-n}
devices:
  npu: {slots: 2}
nodes:
  read: {options: {count: 2, seed: 5}}
  clahe: {type: clahe, inputs: {image: read.ir}}
  pre_ir: {inputs: {image: clahe}}
  rgb: {replicas: 2}
  make_ir: {device: ps}
  npu: {batch: {size: 2, wait_ms: 5}, threads: 1}
  nms: {options: {agnostic: true, classes: [person]}}
  more: {type: writer, inputs: {detections: nms, geometry: rgb.geometry}, options: {folder: more}}
  keep: {type: record, inputs: {value: ir.tensor}}
  draw: null
  video: null
