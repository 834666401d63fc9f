# Tuned by flowdet tune for 2 cores: 97.0 frames/s, p99 latency 119.7 ms.
devices:
  npu: {slots: 4}
nodes:
  read: {type: reader, options: {paths: {image: user/../inputs/photos}, repeat: 10}}
  hold: {type: delay, replicas: 4, inputs: {value: read}, options: {ms: 40}, device: npu} # the bottleneck
