nodes:
  read:
    type: reader
    each: {gate: {image: synthetic}, yard: {image: ../inputs/photos}}
    options: {paths: "${each}"}
  keep: {type: record, inputs: {value: read.image}}
