"""H.264 files of the generated still camera, for the motion benchmark and the site's soak."""

from contextlib import ExitStack
from pathlib import Path

import av
import cv2

from flowdet.media.synthetic.still_camera import RATE, watch

KILOBITS = 512  # a second, at the most; usual for a camera's second stream


def film_street(folder: Path, seed: int, frames: int, period: int, shrink: int = 1) -> dict[str, str]:
    """A file for "rgb" and one for "ir". `shrink` divides their sides and their rate."""
    paths = {port: str(folder / f"street{seed}-{port}.mp4") for port in ("rgb", "ir")}
    rate = RATE // shrink
    coding = {"preset": "superfast", "tune": "zerolatency", "g": str(2 * rate), "threads": "1"}
    coding |= dict.fromkeys(("maxrate", "bufsize"), f"{KILOBITS // shrink**3}k")
    with ExitStack() as stack:
        files = {port: stack.enter_context(av.open(path, "w")) for port, path in paths.items()}
        for file in files.values():
            file.add_stream("libx264", rate, coding, width=640 // shrink, height=480 // shrink)
        for number, frameset in enumerate(watch(list(paths), frames, seed, period=period)):
            for port, image in frameset.images.items() if number % shrink == 0 else ():
                small = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
                frame = av.VideoFrame.from_ndarray(small, "bgr24" if small.ndim == 3 else "gray")
                files[port].mux(files[port].streams[0].encode(frame))
    return paths
