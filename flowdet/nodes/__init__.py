"""The built-in nodes, named by import path so that a graph loads only those it uses."""

BUILT_IN = {
    "reader": "flowdet.nodes.reader:Reader",
    "preprocess": "flowdet.nodes.preprocess:Preprocess",
    "imgmake": "flowdet.nodes.imgmake:ImgMake",
    "npu": "flowdet.nodes.npu:Npu",
    "detpost": "flowdet.nodes.detpost:DetPost",
    "nms": "flowdet.nodes.nms:Nms",
    "writer": "flowdet.nodes.writer:Writer",
    "delay": "flowdet.nodes.delay:Delay",
}
