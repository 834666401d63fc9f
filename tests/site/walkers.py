"""A user's file: a source of people who walk through zones, and nodes that die on cue."""

import json
import os
import signal

import flowdet
from flowdet.nodes import Track, Zones


def _first_time(node, frame):
    mark = node.out_dir / f".died-{node.node_name}-{frame.source}-{frame.index}"
    if mark.exists() or (node.out_dir / "spare").exists():
        return False
    mark.touch()
    return True


class Street(flowdet.Source):
    outputs = ("detections", "geometry")
    speed: int = 20

    def items(self):
        return [{"name": str(number), "time": number / 10} for number in range(60)]

    def load(self, frame, item):
        xs = [(start + self.speed * frame.index) % 700 for start in (0, 350)]
        boxes = [[x - 20, 300, x + 20, 400] for x in xs if x < 640]
        return {"detections": {"box": boxes}, "geometry": {"width": 640, "height": 480}}


class Parked(flowdet.Source):
    outputs = ("detections", "geometry")
    live = True

    def frames(self):
        for _ in range(6):
            found = {"box": [[380, 200, 420, 300]], "track": [1]}
            yield {"detections": found, "geometry": {"width": 1000, "height": 500}}


class DyingTrack(Track):
    def process(self, frame, detections):
        outputs = super().process(frame, detections)
        if frame.index == 9 and _first_time(self, frame):
            os._exit(1)
        return outputs


class DyingZones(Zones):
    """Dies when it has written a frame's events, and has not yet said so."""

    def process(self, frame, **inputs):
        outputs = super().process(frame, **inputs)
        if outputs and frame.index < 8 and _first_time(self, frame):
            os._exit(1)
        if frame.index >= 40 and not (self.out_dir / "open").exists():
            signal.pause()
        return outputs


class Keep(flowdet.Node):
    inputs = ("events",)
    stateless = True

    def process(self, frame, events):
        for event in events:
            (self.out_dir / f"{event['id']}.json").write_text(json.dumps(event))
