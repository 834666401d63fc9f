"""The tests for movement that a camera does on behalf of its readers, before it converts a frame."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.media.video.convert import FrameConverter
from flowdet.site.movement import Gate, thumbnail

Tests = Mapping[str, Mapping[str, Any]]  # a value of the need WHEN_MOVING


class CameraGates:
    def __init__(self, asked: Mapping[str, Tests], own_ignore: Sequence[Sequence[float]]) -> None:
        """`asked` is by port. A node's test looks at the ports that it reads."""
        self._gates: dict[str, Gate] = {}
        self._ports: dict[str, list[str]] = {}
        for port, tests in asked.items():
            for node, test in tests.items():
                _check(node, test)
                self._gates[node] = Gate(**test).also_ignoring(own_ignore)
                self._ports.setdefault(node, []).append(port)

    def wanting(
        self, images: Mapping[str, Any], converters: Mapping[str, FrameConverter], time: float
    ) -> list[str]:
        """The nodes that want the frame whose decoded images these are."""
        thumbnails = {
            width: {
                port: converters[port].glance(image, partial(thumbnail, width=width))
                for port, image in images.items()
            }
            for width in {gate.width for gate in self._gates.values()}
        }
        nodes = []
        for node, gate in self._gates.items():
            own = {port: thumbnails[gate.width][port] for port in self._ports[node] if port in images}
            if gate.passes(own, time):
                nodes.append(node)
        return nodes

    def state(self) -> dict[str, Any]:
        return {node: gate.state() for node, gate in self._gates.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        for node in state.keys() & self._gates.keys():
            self._gates[node].restore(state[node])


def _check(node: str, test: Mapping[str, Any]) -> None:
    known = [field.name for field in dataclasses.fields(Gate)]
    for name in test:
        if name not in known:
            raise FlowdetError(
                f'"{node}" asks for WHEN_MOVING with "{name}", which is no option of `motion`. '
                f"{did_you_mean(name, known)}"
            )
