version: 1
description: Large pictures, such as aerial ones, cut into overlapping tiles so that small objects are found.
extends: single
params:
  tile: 640                 # a tile's side, in the picture's pixels
  overlap: 0.2
  whole: true               # also look at the whole picture, for objects larger than a tile
nodes:
  tile:
    type: tile
    inputs: {image: read.image}
    options: {size: "${tile}", overlap: "${overlap}", whole: "${whole}"}
    replicas: auto
    device: ps
  pre: {inputs: {image: tile.tiles}}
  npu: {map: image}         # a picture's tiles spread over the replicas
  merge:
    type: merge
    inputs: {detections: nms.detections, places: tile.places}
    replicas: auto
    device: ps
  write: {inputs: {detections: merge.detections, geometry: tile.size}}
  draw: {inputs: {detections: merge.detections}}
