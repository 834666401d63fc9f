version: 1
description: The board's last step, with two ImageMake in the PL. Simulate it with --timings 100tai.
extends: board-3-pipelined
nodes: {rgb: {device: null}, ir: {device: null}}    # as in dod: preprocess on ps, imgmake on pl
