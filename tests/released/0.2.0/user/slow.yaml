devices:
  npu: {slots: 4}
nodes:
  read: {type: reader, options: {paths: {image: ../inputs/photos}, repeat: 10}}
  hold: {type: delay, inputs: {value: read}, options: {ms: 40}, device: npu}  # the bottleneck
