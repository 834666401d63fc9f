import os
import time


def stall(frame, size) -> None:
    """Holds the run up, some frames after its third event, when it is about to be killed."""
    if frame.index >= 24 and os.environ.get("STALL"):
        time.sleep(600)
