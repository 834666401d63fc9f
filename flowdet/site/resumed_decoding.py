"""Decodes the stills of several events in one pass.

A still takes every frame from the key frame before it, and events come in bursts. So the last few decoders
are kept, and one that has had the first of a still's packets is given only the rest.
"""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

_KEPT = 4  # the pairs of two cameras


class _Decoding:
    def __init__(self, codec: str) -> None:
        import av

        self.decoder: Any = av.CodecContext.create(codec, "r")
        self.decoder.thread_count = 1  # further threads would each hold a frame back
        self.packets: list[bytes] = []
        self.frames = 0
        self.last_frame: Any = None

    def leads_to(self, packets: Sequence[bytes]) -> bool:
        return list(packets[: len(self.packets)]) == self.packets

    def go_on_with(self, packets: Sequence[bytes]) -> None:
        import av

        for data in packets[len(self.packets) :]:
            self.packets.append(data)
            for frame in self.decoder.decode(av.Packet(data)):
                self.frames, self.last_frame = self.frames + 1, frame


_recent: deque[_Decoding] = deque(maxlen=_KEPT)
_lock = threading.Lock()


def last_frame(codec: str, packets: Sequence[bytes]) -> Any:
    """That of the last packet. None if the decoder fails, or holds frames back, as it does with B-frames."""
    import av

    with _lock:
        begun = [one for one in _recent if one.leads_to(packets)]
        decoding = max(begun, key=lambda one: len(one.packets)) if begun else _Decoding(codec)
        if begun:
            _recent.remove(decoding)
        try:
            decoding.go_on_with(packets)
        except av.FFmpegError:
            return None
        if decoding.frames != len(packets):
            return None
        _recent.append(decoding)
        return decoding.last_frame
