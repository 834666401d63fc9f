nodes:
  read: {type: nodes.py:MovesAfter, options: {count: 2}}
  publish: {type: publish, inputs: {detections: read}, options: {address: "ipc://feed.socket", wait_s: 60}}
