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
disk: 20GB                  # for the whole run folder; the oldest clips and results make way
include:
  pair-detector: {rgb: motion.rgb, ir: motion.ir}
  results: {detections: track.detections, geometry: read.size, rgb: read.rgb, ir: read.ir}
nodes:
  read:
    type: camera
    each: ${cameras}
    options: {<<: "${each}"}
    device: ps
  motion:
    type: motion
    inputs: {rgb: read.rgb, ir: read.ir}
    device: ps
  hold:
    type: hold
    inputs: {detections: nms.detections}
    process: events
    device: ps
  track:
    type: track
    inputs: {detections: hold.detections}
    options: {trail_s: 2}
    process: events
    device: ps
  zones:
    type: zones
    inputs: {detections: track.detections, geometry: read.size, zones: read.zones}
    options: {zones: "${zones}", rotate_mb: 10}
    process: events
    device: ps
  write:
    options: {rotate_mb: 10}
    process: events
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
  draw:
    inputs: {trails: track.trails, zones: read.zones}
    options: {max_height: 720, zones: "${zones}"}
  video:
    options: {rotate_s: 600}
