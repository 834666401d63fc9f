nodes:
  read: {type: reader, options: {paths: {image: synthetic}}}
  near: {type: detector, inputs: {image: read}, options: {model: ../models/yolov5.onnx, conf: 0.3, pad: corner}}
  far: {type: branch, inputs: {image: read}, options: {size: 64}, replicas: 2}
  nms_near: {options: {max_boxes: 5}}
  write: {type: writer, inputs: {detections: near.detections, geometry: near.geometry}}
  keep: {type: record, inputs: {value: far.tensor}}
