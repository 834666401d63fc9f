version: 1
description: dod on two cameras, unattended, with tracks, line crossings, rotating files and a ZeroMQ feed.
params:
  rgb: synthetic            # a folder, glob, file, list, video or stream; synthetic makes up street scenes
  ir: synthetic
  line: [0.5, 0, 0.5, 1]    # from x, y to x, y, as shares of the picture
  publish: false            # true sends the detections to other programs, on tcp://127.0.0.1:5555
  model: auto               # an ONNX file or a bundled model; auto takes dod-t or dod-t-int8, the faster here
  conf: 0.25
  iou: 0.45
  backend: onnxruntime      # or openvino
  pad: null                 # centre, corner or stretch; by default as the model's family does
  size: null                # these four only for a model that does not state its own
  names: null
  anchors: null
  family: null
  draw: true                # annotated pictures
  formats: [jsonl]          # also yolo, board, coco, csv, mot and parquet
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
  npu: {}
nodes:
  read:
    type: reader
    options:
      paths: {rgb: "${rgb}", ir: "${ir}"}
      camera: true          # video files and the generated street also play as a camera would
      carry_on: true        # one silent camera does not stop the other
      count: 150            # five seconds of the generated street, when no camera is given
    replicas: auto
    device: ps
  rgb:                      # becomes pre_rgb and make_rgb: see parts/branch.yaml, or "flowdet nodes branch"
    type: branch
    inputs: {image: read.rgb}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  ir:                       # becomes pre_ir and make_ir
    type: branch
    inputs: {image: read.ir}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
  npu:
    type: npu
    inputs: {rgb: rgb.tensor, ir: ir.tensor}
    options: {model: "${model}", family: "${family}", backend: "${backend}", pictures: 2}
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
  track:
    type: track
    inputs: {detections: nms.detections}
    device: ps
  zones:                    # a line in events.jsonl for each crossing
    type: zones
    inputs: {detections: track.detections, geometry: rgb.geometry}
    options:
      zones: {line: {line: "${line}"}}
      rotate_mb: 10
    device: ps
  publish:
    type: publish
    when: ${publish}
    inputs: {detections: track.detections, geometry: rgb.geometry}
    device: ps
  write:
    type: writer
    inputs: {detections: track.detections, geometry: rgb.geometry}
    options: {formats: "${formats}", rotate_mb: 100, keep: 20}
    device: ps
  draw:
    type: draw
    when: ${draw}
    inputs: {detections: track.detections, rgb: read.rgb, ir: read.ir}
    options: {max_height: 720, zones: {line: {line: "${line}"}}}
    lossy: true             # drawing and encoding skip frames rather than slow the detection
    device: ps
  video:
    type: video
    when: ${draw}
    inputs: {picture: draw.picture}
    options: {rotate_s: 600, keep: 144}   # the last 24 hours
    device: ps
