nodes:
  read: {type: reader, options: {paths: {image: ../inputs/clip.mkv}}}
  video: {type: video, inputs: {picture: read}, options: {crf: 10}}
