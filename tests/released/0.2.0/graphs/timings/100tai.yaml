version: 1
description: The Fudan Micro 100TAI, from the times that the board team reported. Not measured by flowdet.
cores: 4                      # assumed: they ran four input workers
devices:
  npu: {slots: 1}
copies:
  - {to: npu, ms: 3.75}       # for each picture: 7.5 ms a pair, during which the NPU is held
nodes:
  read: 0                     # they report no time for reading, drawing or storing
  write: 0
  draw: 0
  video: 0
  pre_*: 18.56                # colour 6.17, resize and pad 12.39, with the two branches in parallel
  make_*: 7.01                # on the ARM cores
  make_*@pl: 0                # ImageMake, whose time is that of the copy
  npu: {ms: 22.95, cpu_ms: 0} # their 30.45 less the copy; DetPost's 0.61 is taken to be within it
  detpost: 0
  nms: 0.172                  # decoding 0.143, NMS 0.029
  nms@pl: {ms: 0.44, cpu_ms: 0.143}   # the same decoding, and the vendor's 0.297 for 100 boxes in the NMS block

  # The model as compiled, from their table of operators.
  prepare: 40                 # colour, resize and pad, one picture after the other
  cast_rgb: 102.4
  add_rgb: 86.2
  align_rgb: 37.4
  cast_ir: 101.1
  add_ir: 86.0
  align_ir: 36.8
  npu_first: {ms: 12.8, cpu_ms: 0}
  npu_second: {ms: 15.8, cpu_ms: 0}
  npu_detpost: {ms: 0.6, cpu_ms: 0}
