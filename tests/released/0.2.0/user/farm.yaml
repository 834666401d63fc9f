extends: site
params: {cameras: cameras.yaml, model: dod-n, size: 256}
disk: 1GB
