version: 1
description: The board's first step, the model as compiled. An emulation of timing; see docs/internals/board.md.
window: 1                   # one pair at a time, and one operator after another
devices:
  ps: {}
  pl: {slots: 1}
nodes:
  read: {type: reader, options: {paths: {rgb: synthetic, ir: synthetic}, count: 4}, device: ps}
  prepare: {type: delay, inputs: {value: read.rgb}, options: {ms: 40}, device: ps}
  # These six only reshape the input, and the compiler left them on the ARM cores.
  cast_rgb: {type: delay, inputs: {value: prepare}, options: {ms: 102.4}, device: ps}
  add_rgb: {type: delay, inputs: {value: cast_rgb}, options: {ms: 86.2}, device: ps}
  align_rgb: {type: delay, inputs: {value: add_rgb}, options: {ms: 37.4}, device: ps}
  cast_ir: {type: delay, inputs: {value: align_rgb}, options: {ms: 101.1}, device: ps}
  add_ir: {type: delay, inputs: {value: cast_ir}, options: {ms: 86.0}, device: ps}
  align_ir: {type: delay, inputs: {value: add_ir}, options: {ms: 36.8}, device: ps}
  npu_first: {type: delay, inputs: {value: align_ir}, options: {ms: 12.8}, device: pl}
  npu_second: {type: delay, inputs: {value: npu_first}, options: {ms: 15.8}, device: pl}
  npu_detpost: {type: delay, inputs: {value: npu_second}, options: {ms: 0.6}, device: pl}
