"""A small read-only HTTP server: a thread for each connection, with limits on their number and their time.

The Host header is checked, so that a page from elsewhere cannot read the cameras by pointing a name of its
own at this address. All but the OPEN paths need the token: in the query, in a header or in a cookie.
"""

import contextlib
import ipaddress
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Generator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from flowdet.dashboard.access import FILE, Token
from flowdet.errors import GraphError
from flowdet.platform.endpoint import SERVERS_REUSE_ADDRESS

MAX_CONNECTIONS = 64
TIMEOUT_S = 10.0
LOOPBACK = "127.0.0.1"
OPEN = ("/healthz", "/metrics")
_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]*)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
}
_ASK_FOR_TOKEN = f"""<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<title>flowdet</title><link rel="icon" href="data:,"><main><h1>This page needs its token</h1>
<p>Open the address that flowdet printed. The token is also in the run folder, in the file {FILE}.</p>
<form action="./"><label>Token <input name="token" type="password" autofocus></label> <button>Open</button>
</form></main>""".encode()


class Request(NamedTuple):
    name: str  # the last part of the path
    query: dict[str, str]
    range: str

    def number(self, key: str) -> float:
        try:
            return float(self.query.get(key, 0))
        except ValueError:
            return 0.0


class Response(NamedTuple):
    body: bytes | Generator[bytes, None, None] = b""
    content_type: str = "text/plain; charset=utf-8"
    status: int = HTTPStatus.OK
    headers: Mapping[str, str] = {}


Routes = Mapping[str, Callable[[Request], Response]]  # by path, whose last part may be "*"


def read_address(text: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(text)
    if not found or int(found[3]) > 65535:
        raise GraphError(f'--dashboard takes [HOST:]PORT, such as 8080 or 0.0.0.0:8080, not "{text}".')
    return found[1] or found[2] or LOOPBACK, int(found[3])


def host_is_ours(header: str, bound_to: str) -> bool:
    """DNS rebinding needs a host name, so a server that is open to a network accepts any IP address."""
    if not (found := _HOST_HEADER.fullmatch(header.strip().lower())):
        return False
    host = (found[1] or found[2]).removesuffix(".")
    private = _is_loopback(bound_to)
    if host == bound_to.lower() or _is_loopback(host):
        return True
    own = socket.gethostname().lower()
    return not private and (_number(host) is not None or host in (own, f"{own}.local"))


def _number(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    number = _number(host)
    return host.lower() == "localhost" if number is None else number.is_loopback


# Not http.server's own, which looks its name up in the DNS when it binds.
class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = SERVERS_REUSE_ADDRESS
    daemon_threads = True
    block_on_close = False
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: str, routes: Routes, token: Token) -> None:
        self.host, port = read_address(address)
        self.routes, self.token = routes, token
        self.address_family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        self._open: dict[Any, None] = {}  # the oldest first
        self._lock = threading.Lock()
        try:
            super().__init__((self.host, port), _Handler)
        except (OSError, UnicodeError) as error:
            raise GraphError(
                f"--dashboard cannot listen on {self.host}:{port}: {getattr(error, 'strerror', error)}. "
                "Choose another port (0 takes any free one), on an address of this machine."
            ) from None
        threading.Thread(target=self.serve_forever, args=(0.2,), name="dashboard", daemon=True).start()

    @property
    def warning(self) -> str:
        """What follows the address where that is printed."""
        return (
            ""
            if _is_loopback(self.host)
            else " It has no TLS: the token and the pictures cross the network as they are."
        )

    @property
    def url(self) -> str:
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return (
            f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/?token={self.token.text}"
        )

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._hang_up(keep=0)

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection makes way, so that stalled browsers cannot lock a working one out."""
        self._hang_up(keep=MAX_CONNECTIONS - 1)
        with self._lock:
            self._open[request] = None
        super().process_request(request, client_address)

    def _hang_up(self, keep: int) -> None:
        with self._lock:
            for request in list(self._open)[: max(0, len(self._open) - keep)]:
                del self._open[request]
                with contextlib.suppress(OSError):
                    request.shutdown(socket.SHUT_RDWR)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a browser that left is no news
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = TIMEOUT_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(self._answer())

    def _answer(self) -> Response:
        path, _, query = self.path.partition("?")
        folder, _, name = path.rpartition("/")
        header, token = self.headers.get, self.server.token
        if not host_is_ours(header("Host", ""), self.server.host):
            advice = b"Unknown host name. Use the address, or run with --dashboard NAME:PORT.\n"
            return Response(advice, status=HTTPStatus.FORBIDDEN)
        request = Request(unquote(name), dict(parse_qsl(query)), header("Range", ""))
        is_in_query = token.matches(request.query.get("token", ""))
        if not (
            path in OPEN
            or is_in_query
            or token.is_in_headers(header("Authorization", ""), header("Cookie", ""))
        ):
            return Response(_ASK_FOR_TOKEN, "text/html; charset=utf-8", HTTPStatus.FORBIDDEN)
        if not (route := self.server.routes.get(path) or self.server.routes.get(f"{folder}/*")):
            return Response(b"Try /, /metrics or /healthz.\n", status=HTTPStatus.NOT_FOUND)
        try:
            response = route(request)
        except OSError as error:
            text = f"Cannot read {error.filename}: {error.strerror}.\n"
            return Response(text.encode(errors="replace"), status=HTTPStatus.INTERNAL_SERVER_ERROR)
        if is_in_query:
            return response._replace(headers={**response.headers, "Set-Cookie": token.cookie})
        return response

    def do_POST(self) -> None:
        self.close_connection = True
        headers = {"Allow": "GET, HEAD", "Connection": "close"}
        self._send(
            Response(b"The dashboard is read-only.\n", status=HTTPStatus.METHOD_NOT_ALLOWED, headers=headers)
        )

    do_HEAD = do_GET
    do_PUT = do_PATCH = do_DELETE = do_POST

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        body = response.body
        length = {"Content-Length": str(len(body))} if isinstance(body, bytes) else {"Connection": "close"}
        for name, value in {
            **_HEADERS,
            "Content-Type": response.content_type,
            **length,
            **response.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(body, bytes):
            self.wfile.write(body)
        else:
            with contextlib.closing(body):
                self.wfile.writelines(body)

    def version_string(self) -> str:
        return "flowdet"

    def log_message(self, format: str, *args: Any) -> None:
        pass
