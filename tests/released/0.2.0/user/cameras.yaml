gate:
  rgb: synthetic
  ir: synthetic
  zones:
    drive: {polygon: [[0, 0], [1, 0], [1, 1], [0, 1]], labels: [person]}
    fence: {line: [0.2, 0, 0.2, 1]}
shed: {ir: synthetic}
