version: 1
description: The board's third step, with four input workers ahead of the NPU. Simulate it with --timings 100tai.
extends: board-2-cut
window: 4                   # a pair for each of their input workers
nodes: {rgb: {replicas: 2}, ir: {replicas: 2}}
