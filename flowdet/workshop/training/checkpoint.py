"""Training checkpoints: tensors and plain values only, so loading one runs no code."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.workshop.training.network import Dod
from flowdet.workshop.training.settings import Architecture
from flowdet.workshop.training.validation import Heads

VERSION = 1


def save(state: dict[str, Any], path: Path) -> None:
    """Replace `path` in one step, so that a kill leaves the previous checkpoint whole."""
    buffer = io.BytesIO()
    torch.save({"version": VERSION, **state}, buffer)
    with writing(path):
        write_whole(path, buffer.getvalue())


def load(path: Path) -> dict[str, Any]:
    advice = "Give the checkpoint.pt that `flowdet model train` wrote."
    if not path.is_file():
        raise FlowdetError(f"{path}: no such checkpoint. {advice}")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise FlowdetError(f"{path}: damaged, or holds more than weights. {advice}") from error
    if not isinstance(state, dict) or not {"version", "architecture"} <= state.keys():
        raise FlowdetError(f"{path}: not a flowdet checkpoint. {advice}")
    if state["version"] != VERSION:
        raise FlowdetError(
            f"{path}: checkpoint version {state['version']}, but this flowdet reads {VERSION}. "
            "Use the flowdet that wrote it."
        )
    return state


def load_network(path: Path) -> Dod:
    """The averaged weights, which are the ones that training exports."""
    state = load(path)
    network = Dod(Architecture(**state["architecture"]))
    network.load_state_dict(state["learner"]["average"])
    return network.eval()


def heads_of(network: Dod) -> Heads:
    """A function from float32 NCHW RGB and IR arrays to the three heads, as PyTorch computes them."""
    device = next(network.parameters()).device

    def heads(rgb: NDArray[np.float32], ir: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        with torch.no_grad():
            outputs = network(torch.tensor(rgb, device=device), torch.tensor(ir, device=device))
        return [output.contiguous().cpu().numpy() for output in outputs]

    return heads
