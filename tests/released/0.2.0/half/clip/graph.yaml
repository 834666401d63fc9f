version: 1
nodes:
  read:
    type: reader
    options:
      paths: {image: @HERE@/user/../inputs/clip.mkv}
  video:
    type: video
    inputs: {picture: read.image}
    options: {crf: 10}
