extends: site
include: {branch: {image: motion.rgb}}
params: {model: ../models/yolov5.onnx}
nodes:
  rgb: null
  ir: null
  npu: {inputs: {rgb: null, ir: null, image: make.tensor}, options: {pictures: 1}}
  nms: {inputs: {geometry: pre.geometry}}
