"""The names of an event's clip and still, on which `zones` and `clips` agree before either file exists."""

from typing import Any

from flowdet.files.storage import safe_name
from flowdet.node import Need

FOLDER = "clips"
CLIP, STILL = ".mp4", ".jpg"
PORTS = ("rgb", "ir")

FILES_SAVED: Need[bool] = Need("event files saved", any, default=False)
"""A later node saves a clip and a still of these events, so the events should name them."""


def file_of(event_id: Any, suffix: str) -> str:
    """Its path in the run folder."""
    return f"{FOLDER}/{safe_name(str(event_id))}{suffix}"


def named_files(event_id: Any) -> dict[str, str]:
    return {"clip": file_of(event_id, CLIP), "still": file_of(event_id, STILL)}
