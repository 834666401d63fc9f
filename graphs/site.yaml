version: 1
description: Many cameras, unattended, with tracks, zones, a clip of each event, alerts and a disk budget.
params:
  cameras:                  # or cameras=FILE.yaml. An entry holds the options of a `camera`
    gate: {rgb: synthetic, ir: synthetic, realtime: true}
    yard: {ir: synthetic, realtime: true, seed: 1}
  zones:                    # for each camera that has none of its own
    view: {polygon: [[0, 0], [1, 0], [1, 1], [0, 1]]}
    middle: {line: [0.5, 0, 0.5, 1]}
  notify: null              # where events go: http(s)://HOST/PATH or mqtt(s)://HOST/TOPIC
  draw: false               # true also keeps an annotated video of every camera, all the time
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
  model: auto               # a detector of pairs or of one picture; auto takes dod-t or dod-t-int8, the faster here
  conf: 0.25
  iou: 0.45
  backend: onnxruntime      # or openvino
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
disk: 20GB                  # for the whole run folder; the oldest clips and results make way
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {}
nodes:
  read:
    type: camera
    each: ${cameras}
    each_options: ${each}   # a camera's entry is its options
    device: ps
  motion:
    type: motion
    inputs: {rgb: read.rgb, ir: read.ir}
    device: ps
  rgb:                      # becomes pre_rgb and make_rgb: see parts/branch.yaml, or "flowdet nodes branch"
    type: branch
    inputs: {image: motion.rgb}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  ir:                       # becomes pre_ir and make_ir
    type: branch
    inputs: {image: motion.ir}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  npu:
    type: npu
    inputs: {rgb: rgb.tensor, ir: ir.tensor, geometry: rgb.geometry}
    options: {model: "${model}", family: "${family}", backend: "${backend}", pictures: 2, fill_in: true}
    replicas: auto
    device: npu
  detpost:
    type: detpost
    inputs: {heads: npu.heads}
    options: {anchors: "${anchors}"}
    replicas: auto
    device: pl
  nms:
    type: nms
    inputs: {records: detpost.records, geometry: rgb.geometry}
    options: {names: "${names}", conf: "${conf}", iou: "${iou}"}
    replicas: auto
    device: ps
  hold:
    type: hold
    inputs: {detections: nms.detections, changed: motion.changed, geometry: read.size}
    process: events
    device: ps
  track:
    type: track
    inputs: {detections: hold.detections, geometry: read.size}
    options: {trail_s: 2}
    process: events
    device: ps
  write:
    type: writer
    inputs: {detections: track.detections, geometry: read.size}
    options: {formats: "${formats}", rotate_mb: 10}
    process: events
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: track.detections, rgb: read.rgb, ir: read.ir, trails: track.trails, zones: read.zones}
    options: {max_height: 720, zones: "${zones}"}
    replicas: auto
    device: ps
  video:
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    options: {rotate_s: 600}
    device: ps
  zones:
    type: zones
    inputs: {detections: track.detections, geometry: read.size, zones: read.zones}
    options: {zones: "${zones}", rotate_mb: 10}
    process: events
    device: ps
  clips:                    # if you filter the events on their way to these two, take catch_up off
    type: clips
    inputs: {events: zones.events, footage: read.footage, rgb: read.rgb, ir: read.ir}
    options: {catch_up: true}
    device: ps
  notify:
    type: notify
    inputs: {events: zones.events}
    options: {url: "${notify}", catch_up: true}
    device: ps
