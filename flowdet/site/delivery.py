"""Hands one message to a webhook or an MQTT broker. No error quotes the URL, which may be a secret.

Each message has a connection of its own, so none is ever stale.
"""

import base64
import contextlib
import email.utils
import http.client
import importlib.util
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from email.message import Message
from http import HTTPStatus
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from flowdet.node import note

_PORTS = {"http": 80, "https": 443, "mqtt": 1883, "mqtts": 8883}
_EXAMPLE = "such as https://HOST/PATH or mqtt://HOST/TOPIC"
LONGEST_RETRY_AFTER_S = 3600.0

# Any other 4xx finds fault with the message. These are about the login, the address or the moment.
_NOT_THE_MESSAGE = (401, 403, 404, 405, 407, 408, 421, 423, 425, 426, 429)
# Mostly an outage, but a firewall or a bug in the receiver also gives them for one message alone.
_PERHAPS_THE_MESSAGE = (403, 404, 500)
_MQTT_FAULTS_OF_THE_MESSAGE = ("Packet too large", "Payload format invalid")
_MQTT_WRONG_VERSION = "Unsupported protocol version"


class Undelivered(Exception):
    """It may get through later, though not within `retry_after_s`."""

    def __init__(self, reason: str, retry_after_s: float = 0, perhaps_the_message: bool = False) -> None:
        super().__init__(reason)
        self.retry_after_s, self.perhaps_the_message = retry_after_s, perhaps_the_message


class Rejected(Exception):
    """The receiver has seen it, and will not have it."""


class Conflict(Rejected):
    """To a message that is sent again, this answer means that the receiver has it already."""


class Receiver:
    def __init__(self, url: SplitResult, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s
        self.host, self._port = url.hostname or "", url.port or _PORTS[url.scheme]
        self._user, self._password = unquote(url.username or ""), unquote(url.password or "")

    @property
    def shown(self) -> str:
        """Its address without the login, and without any other part that may be a secret."""
        return f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}"

    def send(self, message: bytes, content_type: str) -> None:
        """Returns once the receiver has confirmed it. Raises Undelivered or Rejected."""
        try:
            self._send(message, content_type, time.monotonic() + self._timeout_s)
        except TimeoutError:
            raise Undelivered(f"it timed out after {self._timeout_s:g} s") from None
        except OSError as error:
            raise Undelivered(error.strerror or str(error)) from None

    def _send(self, message: bytes, content_type: str, deadline: float) -> None:
        raise NotImplementedError


def receiver_at(url: str, timeout_s: float, headers: Mapping[str, str], client_id: str | None) -> Receiver:
    """Raises ValueError, which says what is wrong with the URL."""
    try:
        parts = urlsplit(url.strip())
        host, _ = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise ValueError(
            'its host or port cannot be read. In a password, write "/" as %2F, "#" as %23 and "?" as %3F.'
        ) from None
    if parts.scheme not in _PORTS or not host or " " in host:
        raise ValueError(f"it should be an http, https, mqtt or mqtts address with a host, {_EXAMPLE}.")
    if parts.scheme.startswith("http"):
        return Webhook(parts, timeout_s, headers)
    if not parts.path[1:] or {"+", "#"} & {*unquote(parts.path)} or "#" in url or parts.query:
        raise ValueError('it should end in a topic without "+", "#" or "?", as in mqtt://HOST/site/events.')
    if not importlib.util.find_spec("paho"):
        raise ValueError("MQTT needs the package paho-mqtt. Install it: pip install 'flowdet[mqtt]'")
    return Broker(parts, timeout_s, client_id)


class Webhook(Receiver):
    def __init__(self, url: SplitResult, timeout_s: float, headers: Mapping[str, str]) -> None:
        super().__init__(url, timeout_s)
        self._headers = headers

    def _all_headers(self, content_type: str) -> dict[str, str]:
        """The user's own take the place of these, however they are capitalised."""
        usual = {"Content-Type": content_type}
        if self._user or self._password:
            login = base64.b64encode(f"{self._user}:{self._password}".encode()).decode()
            usual["Authorization"] = f"Basic {login}"
        given = {name.lower() for name in self._headers}
        return {name: value for name, value in usual.items() if name.lower() not in given} | dict(
            self._headers
        )

    @property
    def shown(self) -> str:
        """Many services put the key in the path."""
        return super().shown + ("/***" if self._url.path.strip("/") or self._url.query else "")

    def _send(self, message: bytes, content_type: str, deadline: float) -> None:
        url = self._url
        target = quote((url.path or "/") + (url.query and f"?{url.query}"), safe="%/?:@!$&'()*+,;=[]")
        # Not urllib, which follows a redirect without the message and calls that a success.
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(connect(self.host, self._port, timeout=self._timeout_s)) as connection:
            connection.connect()
            try:
                with _cut_off_at(deadline, connection.sock):
                    connection.request("POST", target, message, self._all_headers(content_type))
                    with connection.getresponse() as response:
                        status, headers = response.status, response.headers
            except http.client.RemoteDisconnected:
                raise Undelivered("it closed the connection") from None
            except http.client.HTTPException:
                raise Undelivered("its answer is not HTTP") from None
        if not 200 <= status < 300:
            raise _failure(status, retry_after(headers))


@contextlib.contextmanager
def _cut_off_at(deadline: float, connection: socket.socket) -> Iterator[None]:
    """Raises TimeoutError at the deadline. A socket's own timeout starts anew with each byte that comes."""
    is_cut = threading.Event()

    def cut() -> None:
        is_cut.set()
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below TLS, which another thread is using

    timer = threading.Timer(deadline - time.monotonic(), cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if is_cut.is_set():  # even if nothing failed, as an answer that is cut off can look whole
            raise TimeoutError


def _failure(status: int, retry_after_s: float) -> Exception:
    answer = f"it answers {status} {http.client.responses.get(status, '')}".strip()
    for_the_moment = retry_after_s > 0 and status in (HTTPStatus.CONFLICT, 413)
    if not 400 <= status < 500 or status in _NOT_THE_MESSAGE or for_the_moment:
        return Undelivered(answer, retry_after_s, status in _PERHAPS_THE_MESSAGE and not retry_after_s)
    return Conflict(answer) if status == HTTPStatus.CONFLICT else Rejected(answer)


def retry_after(headers: Message) -> float:
    """The seconds for which an answer asks to be left alone, or 0."""
    asked = str(headers.get("Retry-After", ""))
    try:
        seconds = float(asked)
    except ValueError:
        # A date counts from the receiver's own, since this machine's clock may be wrong.
        seconds = (_http_time(asked) or 0) - (_http_time(str(headers.get("Date", ""))) or time.time())
    return min(seconds, LONGEST_RETRY_AFTER_S) if seconds > 0 else 0


def _http_time(text: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        if parts := email.utils.parsedate_tz(text):
            return email.utils.mktime_tz(parts)
    return None


class Broker(Receiver):
    """Speaks MQTT 5, since under 3.1.1 a broker confirms even a message that it denies and drops."""

    def __init__(self, url: SplitResult, timeout_s: float, client_id: str | None) -> None:
        super().__init__(url, timeout_s)
        # Every broker must take 23 letters and digits. Two clients with one id would throw each other out.
        self._client_id = client_id or f"flowdet{secrets.token_hex(8)}"

    @property
    def shown(self) -> str:
        return super().shown + self._url.path

    def _send(self, message: bytes, content_type: str, deadline: float) -> None:
        from paho.mqtt.enums import MQTTProtocolVersion

        refusal = self._publish(message, MQTTProtocolVersion.MQTTv5, deadline)
        if refusal == _MQTT_WRONG_VERSION:
            note(
                f"{self.shown} does not speak MQTT 5, so events that it denies cannot be told from sent ones."
            )
            refusal = self._publish(message, MQTTProtocolVersion.MQTTv311, deadline)
        if refusal in _MQTT_FAULTS_OF_THE_MESSAGE:
            raise Rejected(f"it answers: {refusal}")
        if refusal:
            raise Undelivered(f"it answers: {refusal}")

    def _publish(self, message: bytes, version: Any, deadline: float) -> str | None:
        """Returns the broker's reason, if it refuses the connection or the message."""
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        client = Client(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=version, reconnect_on_failure=False
        )
        client.connect_timeout = self._timeout_s
        if self._user:
            client.username_pw_set(self._user, self._password or None)
        if self._url.scheme == "mqtts":
            client.tls_set()
        answers: list[Any] = []  # the reason codes of the connection, and then of the message

        def on_connect(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
            answers.append(reason)
            if not reason.is_failure:
                client.publish(unquote(self._url.path[1:]), message, qos=1)

        def on_disconnect(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
            if flags.is_disconnect_packet_from_server and reason.is_failure:
                answers.append(reason)

        client.on_connect, client.on_disconnect = on_connect, on_disconnect
        client.on_publish = lambda client, data, number, reason, properties: answers.append(reason)
        # The keep-alive is also the time that the library allows for the TLS handshake.
        client.connect(self.host, self._port, keepalive=max(5, round(self._timeout_s)))
        try:
            _loop_until(lambda: len(answers) > 1 or any(one.is_failure for one in answers), client, deadline)
        finally:
            client.disconnect()
        return next((str(reason) for reason in answers[:2] if reason.is_failure), None)


def _loop_until(answered: Callable[[], bool], client: Any, deadline: float) -> None:
    while not answered():
        if time.monotonic() > deadline:
            raise TimeoutError
        try:
            failed = client.loop(0.1)
        except OSError:
            raise
        except Exception:  # the library has many kinds of error for what it cannot parse
            raise Undelivered("its answer is not MQTT", perhaps_the_message=True) from None
        if failed and not answered():
            raise Undelivered("it closed the connection", perhaps_the_message=True)
