"""Starts a dora-rs dataflow whose nodes are all one module, told apart by their argument."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from dora import Node

POOL_PAYLOADS = 12  # with its default pool, dora-rs makes fresh shared memory for large messages


def run(module: str, nodes: dict[str, dict[str, Any]], payload_bytes: int) -> None:
    described = [
        {"id": name, "path": sys.executable, "args": f"-m {module} {name}", **keys}
        for name, keys in nodes.items()
    ]
    Path("flow.yaml").write_text(json.dumps({"nodes": described}))
    pool = {"DORA_NODE_SHM_POOL_SIZE": str(max(POOL_PAYLOADS * payload_bytes, 8 << 20))}
    dora = Path(sys.executable).with_name("dora")
    subprocess.run([dora, "run", "flow.yaml", "--log-level", "stdout"], env=os.environ | pool, check=True)


def join() -> Any:
    """This process's node. dora-rs starts the flow once every node has joined."""
    pa.array(np.zeros(1)).to_numpy()  # the first conversion imports pandas, which takes a second
    return Node()


def inputs(node: Any) -> Iterator[dict[str, Any]]:
    """Until the first input closes: in a flow with a way back, they would never all close."""
    for event in node:
        if event["type"] == "INPUT":
            yield event
        elif event["type"] in ("STOP", "INPUT_CLOSED"):
            return
