nodes:
  read: {type: reader, options: {paths: {rgb: ../inputs/rig-rgb, ir: ../inputs/rig-ir}, homography: ../rig.yaml}}
  keep: {type: aligned.py:blocks, inputs: {image: read.ir}}
  write: {type: writer, inputs: {detections: keep}}
