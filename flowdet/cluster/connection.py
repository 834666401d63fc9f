"""Joining the cluster at RAY_ADDRESS, or starting one that only this machine can reach."""

import contextlib
import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from flowdet.errors import GraphError
from flowdet.platform import machine

CONNECT_S = 5.0
OBJECT_STORE_BYTES = 256 << 20  # it holds only results; Ray would take a third of the memory
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}


@contextlib.contextmanager
def connected() -> Iterator[dict[str, str]]:
    """Gives the environment variables that each machine's engine must restore."""
    import ray

    address = os.environ.get("RAY_ADDRESS", "").strip()
    if ray.is_initialized():  # the caller's own connection
        yield {}
        return
    with contextlib.ExitStack() as stack:
        local = address in ("", "local")
        try:
            if local:
                home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flowdet-")))
                _forget_token()
                stack.callback(_forget_token)
                stack.callback(ray.shutdown)
                _start(home)
            else:
                _check_address(address)
                stack.callback(ray.shutdown)
                with _environment(_NO_REPORTS):
                    ray.init(address=address, logging_level=logging.ERROR)
        except GraphError:
            raise
        except Exception as error:
            doing = "start a local Ray cluster" if local else f"join the Ray cluster at RAY_ADDRESS={address}"
            raise GraphError(f"cannot {doing}: {error}") from None
        yield {"HOME": str(Path.home())} if local else {}


def local_environment(home: Path) -> dict[str, str]:
    """Left to itself, Ray finds its address by way of a public one and listens there. Even with usage
    statistics off it asks the clouds' metadata services where it runs, unless its home has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (home / ".ray").mkdir(0o700)
    (home / ".ray/auth_token").touch(0o600)
    (home / ".ray/auth_token").write_text(secrets.token_hex(32))  # keeps this machine's other users out
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": str(home)}
    # As under the process executor, nodes see the GPUs and run at the caller's priority.
    return _NO_REPORTS | loopback | {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0", "RAY_worker_niceness": "0"}


def _start(home: Path) -> None:
    import ray
    from ray._private import ray_constants

    # Ray read that variable when it was imported, which may have been by the caller.
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with _environment(local_environment(home)):
            ray.init(
                address="local",
                _node_ip_address="127.0.0.1",
                num_cpus=machine.cores(),
                num_gpus=0,
                resources={"TPU": 0},  # or it would ask a metadata service for them
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
            )
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def _forget_token() -> None:
    """Ray would keep the first token that this process used, and offer it to every later cluster."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def _check_address(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if address.startswith("ray://"):
        raise GraphError(
            f"RAY_ADDRESS={address} is for Ray Client. Run flowdet on a machine of the cluster, with "
            "RAY_ADDRESS=auto or the head's HOST:PORT."
        )
    place = urlsplit(f"//{address}")
    if place.port:
        try:
            socket.create_connection((place.hostname, place.port), CONNECT_S).close()
        except OSError as error:
            raise GraphError(
                f"no Ray cluster answers at RAY_ADDRESS={address}: {error.strerror or error}. Start one with "
                '"ray start --head", or unset RAY_ADDRESS for a local one.'
            ) from None


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
