params: {model: ../models/yolov5.onnx, draw: false}
include:
  detector: {image: read.image}
  results: {detections: nms.detections, geometry: pre.geometry, image: read.image}
nodes:
  read: {type: reader, options: {paths: {image: ../inputs/photos}}}
  nms: {options: {max_boxes: 3}}
