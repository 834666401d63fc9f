"""A user's nodes with state for each source, and with work on each item."""

import numpy as np

import flowdet


class Window(flowdet.Node):
    """Gives the boxes of three frames at once, and the remainder at the source's end."""

    inputs = outputs = ("detections",)
    per_source = True

    def setup(self):
        self.lefts = []

    def process(self, frame, detections):
        self.lefts.append(float(detections["box"][0, 0]))
        return self.flush() if len(self.lefts) == 3 else None

    def on_source_end(self, frame):
        return self.flush() if self.lefts else None

    def flush(self):
        lefts, self.lefts = self.lefts, []
        boxes = np.array([[left, 0, left + 8, 16] for left in lefts], np.float32)
        return {"detections": {"box": boxes, "camera": [self.source_name] * len(lefts)}}

    def snapshot(self):
        return self.lefts

    def restore(self, state):
        self.lefts = list(state)


def boxes_of(detections):
    return [detections["box"][0] + shift for shift in (0, 1, 2)]


def area(box, scale: float = 1):
    return float(box[2] * box[3] * scale)


def with_areas(detections, areas):
    return {**detections, "areas": [str(list(areas))] * len(detections["box"])}
