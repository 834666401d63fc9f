version: 1
description: The board's second step, with imgmake for the six slow operators. Simulate it with --timings 100tai.
extends: dod
params: {draw: false}
window: 1                   # still one pair at a time, though RGB and IR are prepared in parallel
devices:
  npu: {slots: 1}
nodes:
  read: {replicas: 1}
  rgb: {device: ps}         # packing runs on the ARM cores
  ir: {device: ps}
  npu: {replicas: 1}
