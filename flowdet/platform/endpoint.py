"""Where a run's ZeroMQ socket listens, out of other users' reach.

On Linux it is a file in a private folder. On the portable path it is a loopback port, which anyone can
connect to, so it speaks CURVE. Both of the run's keys are kept secret: without the public one a peer cannot
even begin the handshake, so no list of allowed clients is needed.
"""

import contextlib
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from flowdet.platform import portable

if TYPE_CHECKING:
    import zmq

# SO_REUSEADDR lets a server take its port again right after a restart. Windows allows that anyway, and there
# the option lets a second server take a port that is in use.
SERVERS_REUSE_ADDRESS = sys.platform != "win32"


class Endpoint(NamedTuple):
    address: str
    keys: Sequence[str]  # public and secret, or none

    def bind(self, signals: "zmq.Socket[bytes]") -> "Endpoint":
        """Returns the endpoint with the port that the system chose."""
        if not self.keys:
            signals.bind(self.address)
            return self
        signals.curve_server, signals.curve_secretkey = True, self.keys[1].encode()
        signals.bind(self.address)
        return Endpoint(cast(bytes, signals.last_endpoint).decode(), self.keys)

    def connect(self, signals: "zmq.Socket[bytes]") -> None:
        if self.keys:
            signals.curve_serverkey = signals.curve_publickey = self.keys[0].encode()
            signals.curve_secretkey = self.keys[1].encode()
        signals.connect(self.address)


def new_keys() -> list[str]:
    """Pass the keys to other processes only by pipe, since anyone can read a command line."""
    if not portable():
        return []
    import zmq

    return [key.decode() for key in zmq.curve_keypair()]


def new_address() -> str:
    if portable():
        return "tcp://127.0.0.1:*"
    # A socket's path may be 107 bytes at most, which a long TMPDIR would exceed.
    for base in (os.environ.get("TMPDIR"), "/tmp", os.environ.get("XDG_RUNTIME_DIR"), "/var/tmp", "/dev/shm"):
        if base and len(os.fsencode(os.path.abspath(base))) <= 70:
            with contextlib.suppress(OSError):
                return f"ipc://{tempfile.mkdtemp(prefix='flowdet-', dir=os.path.abspath(base))}/signals"
    raise OSError("no folder for the run's socket can be written. Set TMPDIR to a short, writable path")


def remove_address(address: str) -> None:
    if address.startswith("ipc://"):
        shutil.rmtree(os.path.dirname(address.removeprefix("ipc://")), ignore_errors=True)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Windows makes the pair through a loopback port, where older Pythons accept whoever connects first."""
    one, other = socket.socketpair()
    if one.family in (socket.AF_INET, socket.AF_INET6) and (
        one.getpeername() != other.getsockname() or other.getpeername() != one.getsockname()
    ):
        one.close()
        other.close()
        raise ConnectionError("another program connected to the run's own port. Run it again")
    return one, other
