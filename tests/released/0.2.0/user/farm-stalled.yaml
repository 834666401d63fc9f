extends: farm.yaml
window: 4
nodes:
  stall: {type: stall.py:stall, inputs: {size: read.size}, replicas: 8}
