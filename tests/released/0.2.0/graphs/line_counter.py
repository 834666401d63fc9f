"""The node that live.yaml adds to dod: one that keeps state from frame to frame."""

import math

import flowdet


class LineCounter(flowdet.Node):
    """Follows each object by its feet, and counts those that cross a line.

    Adds the columns `track` and `crossed`. Facing along the line, `crossed` is 1 in the frame where an
    object passes to the left of it, -1 where it passes to the right, and otherwise 0.
    """

    inputs = ("detections", "geometry")
    outputs = ("detections",)
    per_source = True  # each camera has its own tracks and counts

    line: tuple[float, float, float, float] = (0.5, 0, 0.5, 1)  # x, y to x, y, as shares of the picture
    reach: float = 0.1  # the farthest that an object moves between two frames
    margin: float = 0.01  # how far past the line it must be, so that a trembling box counts once
    memory: int = 10  # frames for which an unseen object is remembered

    def setup(self):
        self.state = {"tracks": [], "next": 1, "counts": {}}

    def process(self, frame, detections, geometry):
        feet = [
            (float(x1 + x2) / 2 / geometry["width"], float(y2) / geometry["height"])
            for x1, _, x2, y2 in detections["box"]
        ]
        tracks = self.follow(feet, detections["label"])
        crossed = [self.cross(track) for track in tracks]
        return {"detections": detections | {"track": [track["id"] for track in tracks], "crossed": crossed}}

    def follow(self, feet, labels):
        """A track for each object: the nearest free one of its class, or else a new one."""
        known = self.state["tracks"]
        near = sorted(
            (distance, row, place)
            for row, point in enumerate(feet)
            for place, track in enumerate(known)
            if track["label"] == labels[row] and (distance := math.dist(point, track["at"])) <= self.reach
        )
        places = {}
        for _, row, place in near:
            if row not in places and place not in places.values():
                places[row] = place
        for track in known:
            track["unseen"] += 1
        for row, point in enumerate(feet):
            if row not in places:
                places[row] = len(known)
                known.append({"id": self.state["next"], "label": labels[row], "side": 0})
                self.state["next"] += 1
            known[places[row]].update(at=point, unseen=0)
        self.state["tracks"] = [track for track in known if track["unseen"] <= self.memory]
        return [known[places[row]] for row in range(len(feet))]

    def cross(self, track):
        (x1, y1, x2, y2), (x, y) = self.line, track["at"]
        length = math.hypot(x2 - x1, y2 - y1)
        beside = ((x - x1) * (y2 - y1) - (y - y1) * (x2 - x1)) / length
        along = ((x - x1) * (x2 - x1) + (y - y1) * (y2 - y1)) / length
        if abs(beside) < self.margin:
            return 0
        before, track["side"] = track["side"], 1 if beside > 0 else -1
        if before != -track["side"] or not -self.margin <= along <= length + self.margin:
            return 0
        counts = self.state["counts"].setdefault(track["label"], [0, 0])
        counts[track["side"] < 0] += 1
        return track["side"]

    def preflight(self):
        if self.line[:2] == self.line[2:]:
            raise flowdet.OptionError("line", "its two ends should differ.")

    # With these two the tracks and counts survive a crash and --resume.
    def snapshot(self):
        return self.state

    def restore(self, state):
        self.state = state

    def close(self):
        counts = [
            f"{label} {left} left, {right} right" for label, (left, right) in self.state["counts"].items()
        ]
        flowdet.note(f"Crossed the line of {self.source_name}: {'; '.join(counts) or 'nothing'}.")
