import json
import os
import re
from pathlib import Path
from typing import Annotated

import zmq
from pydantic import Field

from flowdet.detection.formats import FrameResult, record_of
from flowdet.detection.writer import ResultSink
from flowdet.errors import FlowdetError, OptionError
from flowdet.media.image.fed import as_read
from flowdet.node import ORIGINAL_SIZE, Traits, note

MESSAGE_VERSION = 1


class Publish(ResultSink):
    """Sends each frame's detections to other programs on a ZeroMQ PUB socket.

    A message is a line of detections.jsonl with "version": 1. A subscriber that is slow or absent misses
    messages and never holds the graph up; the gap shows in "index".

    publish:
      type: publish
      inputs: {detections: nms, geometry: pre.geometry}
      options: {address: "tcp://127.0.0.1:5555"}
    """

    # It keeps nothing, but is not `stateless`: one socket must send the frames in order.
    traits = Traits(
        nothing_to_save=True, fact_inputs={"geometry": ORIGINAL_SIZE}, from_feed={"image": as_read}
    )

    address: str = "tcp://127.0.0.1:5555"
    """tcp://HOST:PORT or ipc://PATH; a port alone means this machine only. There is no authentication."""
    wait_s: Annotated[float, Field(ge=0, le=86_400)] = 0
    """Waits this long for a first subscriber before the first frame, so that it misses nothing."""

    @property
    def _endpoint(self) -> str:
        port = f"tcp://127.0.0.1:{self.address}" if self.address.isdecimal() else self.address
        return port.replace("tcp://localhost:", "tcp://127.0.0.1:")

    def preflight(self) -> None:
        if not re.fullmatch(r"tcp://.+:\d{1,5}|ipc://.+", self._endpoint):
            raise OptionError("address", f'"{self.address}" should be a port, tcp://HOST:PORT or ipc://PATH.')

    def exclusive_resources(self) -> list[str]:
        return [f'the address "{self._endpoint}"']

    def setup(self) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.XPUB)  # a PUB that can tell when someone subscribes
        self._socket.ipv6 = "[" in self._endpoint
        self._socket.maxmsgsize = 4096  # of what subscribers send
        self._file = Path(self._endpoint[6:]) if re.match("ipc://[^@]", self._endpoint) else None
        try:
            if self._file and self._file.exists() and not self._file.is_socket():
                raise zmq.ZMQError(zmq.EADDRINUSE)  # binding would delete it
            self._socket.bind(self._endpoint)
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise FlowdetError(
                f"Cannot publish on {self._endpoint}: {zmq.strerror(error.errno or 0)}. Use another address."
            ) from None
        if self._file:
            os.chmod(self._file, 0o600)
        note(f"Publishing detections on {self._endpoint}.")
        self._wait_ms = int(self.wait_s * 1000)

    def _output_result(self, result: FrameResult) -> None:
        while self._socket.poll(self._wait_ms):  # subscriptions would pile up if they were never read
            self._socket.recv()
            self._wait_ms = 0
        self._wait_ms = 0
        self._socket.send(json.dumps({"version": MESSAGE_VERSION, **record_of(result)}).encode())

    def close(self) -> None:
        self._context.destroy(linger=1000)
        if self._file:
            self._file.unlink(missing_ok=True)
