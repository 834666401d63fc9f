nodes:
  read:
    type: replay
    options:
      paths: {heads: ../recorded/recordings/npu.heads.rec, geometry: ../recorded/recordings/pre.geometry.rec}
  detpost: {type: detpost, inputs: {heads: read.heads}, options: {model: ../models/yolov5.onnx}}
  nms: {type: nms, inputs: {records: detpost, geometry: read.geometry}, options: {model: ../models/yolov5.onnx}}
  write: {type: writer, inputs: {detections: nms, geometry: read.geometry}}
