version: 1
devices:
  npu: {slots: 4}
nodes:
  read:
    type: reader
    options:
      paths: {image: @HERE@/user/../inputs/photos}
      repeat: 10
  hold:
    type: delay
    inputs: {value: read.image}
    options: {ms: 40}
    device: npu
