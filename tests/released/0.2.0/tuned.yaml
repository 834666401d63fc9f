# Tuned by flowdet tune for 2 cores: 94.6 frames/s, p99 latency 136.3 ms.
devices:
  npu: {slots: 4}
nodes:
  read: {type: reader, options: {paths: {image: user/../inputs/photos}, repeat: 10}}
  hold: {type: delay, inputs: {value: read}, options: {ms: 40}, device: npu, replicas: 4}  # the bottleneck
