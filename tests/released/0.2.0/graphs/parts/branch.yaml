version: 1
description: One picture, made ready for the NPU.
params:
  model: null
  family: null
  size: null
  pad: null
inputs: [image]
devices:
  ps: {}                    # the ARM cores
  pl: {}                    # the programmable logic
nodes:
  pre:
    type: preprocess
    inputs: {image: inputs.image}
    options: {model: "${model}", family: "${family}", size: "${size}", pad: "${pad}"}
    replicas: auto
    device: ps
  make:
    type: imgmake
    inputs: {image: pre.image}
    replicas: auto
    device: pl
outputs: {tensor: make.tensor, geometry: pre.geometry}
