version: 1
disk: 1000000000
devices:
  ps: {}
  pl: {}
  npu: {}
nodes:
  read:
    each: {gate: null, shed: null}
  gate:
    type: camera
    options:
      rgb: synthetic
      ir: synthetic
      zones:
        drive:
          polygon:
          - [0, 0]
          - [1, 0]
          - [1, 1]
          - [0, 1]
          labels: [person]
        fence:
          line: [0.2, 0, 0.2, 1]
      camera: true
    device: ps
  shed:
    type: camera
    options: {ir: synthetic, camera: true}
    device: ps
  motion:
    type: motion
    inputs:
      rgb: [gate.rgb, shed.rgb]
      ir: [gate.ir, shed.ir]
    device: ps
  pre_rgb:
    type: preprocess
    inputs: {image: motion.rgb}
    options: {model: dod-n, family: null, size: 256, pad: null}
    replicas: auto
    device: ps
  make_rgb:
    type: imgmake
    inputs: {image: pre_rgb.image}
    replicas: auto
    device: pl
  pre_ir:
    type: preprocess
    inputs: {image: motion.ir}
    options: {model: dod-n, family: null, size: 256, pad: null}
    replicas: auto
    device: ps
  make_ir:
    type: imgmake
    inputs: {image: pre_ir.image}
    replicas: auto
    device: pl
  npu:
    type: npu
    inputs: {rgb: make_rgb.tensor, ir: make_ir.tensor}
    options: {model: dod-n, family: null, backend: onnxruntime, pictures: 2}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {model: dod-n, family: null, anchors: null, conf: 0.3}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: pre_rgb.geometry}
    options: {model: dod-n, family: null, anchors: null, names: null, conf: 0.3, iou: 0.45}
    replicas: auto
    device: ps
  hold:
    type: hold
    inputs: {detections: nms.detections}
    device: ps
    process: events
  track:
    type: track
    inputs: {detections: hold.detections}
    options: {trail_s: 2}
    device: ps
    process: events
  write:
    type: writer
    inputs:
      detections: track.detections
      geometry: [gate.size, shed.size]
    options:
      formats: [jsonl]
      rotate_mb: 10
    device: ps
    process: events
  zones:
    type: zones
    inputs:
      detections: track.detections
      geometry: [gate.size, shed.size]
      zones: [gate.zones, shed.zones]
    options:
      zones:
        view:
          polygon:
          - [0, 0]
          - [1, 0]
          - [1, 1]
          - [0, 1]
        middle:
          line: [0.5, 0, 0.5, 1]
      rotate_mb: 10
    device: ps
    process: events
  clips:
    type: clips
    inputs:
      events: zones.events
      footage: [gate.footage, shed.footage]
      rgb: [gate.rgb, shed.rgb]
      ir: [gate.ir, shed.ir]
    options: {catch_up: true, before_s: 1, after_s: 30}
    device: ps
  notify:
    type: notify
    inputs: {events: zones.events}
    options: {url: 'http://127.0.0.1:46435/***', catch_up: true}
    device: ps
