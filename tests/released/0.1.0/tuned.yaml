# Tuned by flowdet tune for 2 cores: 91.9 frames/s, p99 latency 133.4 ms.
devices:
  npu: {slots: 4}
nodes:
  read: {type: reader, options: {paths: {image: user/../inputs/photos}, repeat: 10}}
  hold: {type: delay, replicas: 4, inputs: {value: read}, options: {ms: 40}, device: npu} # the bottleneck
