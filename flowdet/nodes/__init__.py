"""The built-in nodes, named by import path so that a graph loads only those it uses."""

BUILT_IN = {
    "reader": "flowdet.nodes.reader:Reader",
    "preprocess": "flowdet.nodes.preprocess:Preprocess",
    "imgmake": "flowdet.nodes.imgmake:ImgMake",
    "npu": "flowdet.nodes.npu:Npu",
    "detpost": "flowdet.nodes.detpost:DetPost",
    "nms": "flowdet.nodes.nms:Nms",
    "writer": "flowdet.nodes.writer:Writer",
    "draw": "flowdet.nodes.draw:Draw",
    "clahe": "flowdet.nodes.clahe:Clahe",
    "stack": "flowdet.nodes.stack:Stack",
    "fuse": "flowdet.nodes.fuse:Fuse",
    "tile": "flowdet.nodes.tiles:Tile",
    "merge": "flowdet.nodes.tiles:Merge",
    "crop": "flowdet.nodes.crop:Crop",
    "onnx": "flowdet.nodes.onnx:Onnx",
    "classify": "flowdet.nodes.classify:Classify",
    "delay": "flowdet.nodes.delay:Delay",
}
