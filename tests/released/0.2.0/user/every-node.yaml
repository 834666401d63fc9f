# Each built-in under its type's name, with every port connected.
version: 1
description: Every key of the format.
window: 8
memory: 1GiB
disk: 1GB
devices:
  npu: {slots: 1, cpus: [0]}
nodes:
  reader: {type: reader, options: {paths: {rgb: synthetic, ir: synthetic}}}
  replay: {type: replay, options: {paths: {heads: ../recorded/recordings/npu.heads.rec}}}
  record: {type: record, inputs: {value: replay.heads}}
  clahe: {type: clahe, inputs: {image: reader.rgb}, replicas: 2, threads: 1, retries: 1, timeout_s: 9}
  delay: {type: delay, inputs: {value: clahe.image}, on_error: skip, when: true}
  stack: {type: stack, inputs: {rgb: reader.rgb, ir: reader.ir}}
  stacked: {type: record, inputs: {value: stack.image}}
  tile: {type: tile, inputs: {image: delay.value}}
  preprocess:
    type: preprocess
    inputs: {image: tile.tiles, original: tile.size}
    options: {model: ../models/yolov5.onnx}
  imgmake: {type: imgmake, inputs: {image: preprocess.image}}
  npu: {type: npu, inputs: {image: imgmake.tensor}, options: {model: ../models/yolov5.onnx}, device: npu, batch: 2}
  detpost: {type: detpost, inputs: {heads: npu.heads}, options: {model: ../models/yolov5.onnx}}
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: preprocess.geometry}
    options: {model: ../models/yolov5.onnx}
  merge: {type: merge, inputs: {detections: nms.detections, places: tile.places}}
  fuse: {type: fuse, inputs: {rgb: merge.detections, ir: merge.detections}}
  crop: {type: crop, inputs: {image: reader.rgb, detections: fuse.detections}, options: {size: 8}}
  onnx: {type: onnx, inputs: {input: crop.crops}, options: {model: ../models/classifier.onnx}}
  classify: {type: classify, inputs: {detections: fuse.detections, scores: onnx.output}}
  writer: {type: writer, inputs: {detections: classify.detections, geometry: tile.size, image: reader.rgb}}
  publish: {type: publish, inputs: {detections: classify.detections, geometry: tile.size, image: reader.rgb}}
  draw:
    type: draw
    inputs: {detections: classify.detections, rgb: reader.rgb, ir: reader.ir, image: reader.rgb, geometry: tile.size}
    lossy: true
  video: {type: video, inputs: {picture: draw.picture}}
  camera: {type: camera, options: {rgb: synthetic, ir: synthetic}}
  motion: {type: motion, inputs: {rgb: camera.rgb, ir: camera.ir}}
  seen: {type: nodes.py:nothing, inputs: {image: motion.rgb}}
  hold: {type: hold, inputs: {detections: seen}, process: events}
  track: {type: track, inputs: {detections: hold.detections}, process: events, per_source: true}
  zones:
    type: zones
    inputs: {detections: track.detections, geometry: camera.size, zones: camera.zones}
    options: {zones: {middle: {line: [0.5, 0, 0.5, 1]}}}
  clips: {type: clips, inputs: {events: zones.events, footage: camera.footage, rgb: camera.rgb, ir: camera.ir}}
  notify: {type: notify, inputs: {events: zones.events}, options: {url: null}}
