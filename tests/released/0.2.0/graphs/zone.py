"""The node that own-node.yaml adds to dod."""

import flowdet


class Zone(flowdet.Node):
    """Adds the column `inside`: whether an object stands in the zone. Says at the end how many did."""

    inputs = ("detections", "geometry")
    outputs = ("detections",)

    area: tuple[float, float, float, float] = (0, 0, 1, 1)  # an annotated attribute is an option

    def setup(self):
        self.count = 0

    def process(self, frame, detections, geometry):
        left, top, right, bottom = self.area
        box = detections["box"]
        x, y = (box[:, 0] + box[:, 2]) / 2 / geometry["width"], box[:, 3] / geometry["height"]
        inside = (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
        self.count += int(inside.sum())
        return {"detections": detections | {"inside": inside}}  # the writer stores added columns too

    # With these two the count survives a crash and --resume.
    def snapshot(self):
        return self.count

    def restore(self, state):
        self.count = state

    def close(self):
        flowdet.note(f"{self.count} detections stood in the zone.")
