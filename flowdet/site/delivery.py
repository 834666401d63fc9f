"""Hands one message to a webhook or an MQTT broker. No error quotes the URL, which may be a secret."""

import base64
import contextlib
import http.client
import importlib.util
import time
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote, urlsplit

_PORTS = {"http": 80, "https": 443, "mqtt": 1883, "mqtts": 8883}
_NEVER_ACCEPTED = (400, 413, 422)  # the fault is in this message, so another try would fail too
_EXAMPLE = "such as https://HOST/PATH or mqtt://HOST/TOPIC"


class Undelivered(Exception):
    """It may get through later."""


class Rejected(Exception):
    """The receiver has seen it, and will not have it."""


class Receiver:
    def __init__(self, url: str, headers: Mapping[str, str], timeout_s: float) -> None:
        """Raises ValueError, which says what is wrong with the URL."""
        try:
            self._url = parts = urlsplit(url.strip())
            self._host, self._port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme, 0)
            self._host.encode("idna")
        except ValueError:
            raise ValueError(
                'its host or port cannot be read. In a password, write "/" as %2F, "#" as %23 and "?" as %3F.'
            ) from None
        if parts.scheme not in _PORTS or not self._host or " " in self._host:
            raise ValueError(f"it should be an http, https, mqtt or mqtts address with a host, {_EXAMPLE}.")
        self._headers, self._timeout_s = headers, timeout_s
        self._user, self._password = unquote(parts.username or ""), unquote(parts.password or "")
        self.is_mqtt, self._topic = parts.scheme.startswith("mqtt"), unquote(parts.path[1:])
        if self.is_mqtt and (not self._topic or "+" in self._topic or "#" in url or parts.query):
            raise ValueError(
                'it should end in a topic without "+", "#" or "?", as in mqtt://HOST/site/events.'
            )
        if self.is_mqtt and not importlib.util.find_spec("paho"):
            raise ValueError("MQTT needs the package paho-mqtt. Install it: pip install 'flowdet[mqtt]'")

    @property
    def shown(self) -> str:
        """Without its login, or a webhook's path: many services put the key there."""
        url = self._url
        rest = url.path if self.is_mqtt else "/***" if url.path.strip("/") or url.query else ""
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{rest}"

    def send(self, message: bytes) -> None:
        """Returns once the receiver has confirmed it. Each has its own connection, so none is ever stale."""
        try:
            (self._publish if self.is_mqtt else self._post)(message)
        except OSError as error:
            raise Undelivered(error.strerror or str(error)) from None
        except http.client.HTTPException:
            raise Undelivered("its answer is not HTTP") from None

    def _post(self, message: bytes) -> None:
        url, headers = self._url, {"Content-Type": "application/json"}
        if self._user or self._password:
            login = base64.b64encode(f"{self._user}:{self._password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        target = quote((url.path or "/") + (url.query and f"?{url.query}"), safe="%/?:@!$&'()*+,;=[]")
        # Not urllib, which follows a redirect without the message and calls that a success.
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(connect(self._host, self._port, timeout=self._timeout_s)) as connection:
            connection.request("POST", target, message, {**headers, **self._headers})
            with connection.getresponse() as response:
                status = response.status
        if not 200 <= status < 300:
            answer = f"it answers {status} {http.client.responses.get(status, '')}".strip()
            raise Rejected(answer) if status in _NEVER_ACCEPTED else Undelivered(answer)

    def _publish(self, message: bytes) -> None:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.connect_timeout, deadline = self._timeout_s, time.monotonic() + self._timeout_s
        answers: list[object] = []
        client.on_connect = lambda client, data, flags, reason, properties: answers.append(reason)
        if self._user:
            client.username_pw_set(self._user, self._password or None)
        if self._url.scheme == "mqtts":
            client.tls_set()

        def wait_until(done: Callable[[], bool]) -> None:
            while not done():
                if client.loop(0.1) and not done():
                    refusal = answers and not client.is_connected() and str(answers[0]) != "Success"
                    raise Undelivered(f"it answers: {answers[0]}" if refusal else "it closed the connection")
                if time.monotonic() > deadline:
                    raise Undelivered("timed out")

        client.connect(self._host, self._port)
        try:
            wait_until(client.is_connected)
            sent = client.publish(self._topic, message, qos=1)
            wait_until(lambda: not sent.rc and sent.is_published())
        finally:
            client.disconnect()
