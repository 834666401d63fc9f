"""A webhook and a real MQTT broker on loopback, each of which lists the events that it got."""

import contextlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time

from tests.media.films import free_port, wait_for
from tests.support import lacking, need


class Webhook(http.server.ThreadingHTTPServer):
    """Answers with `status(event)` and `headers`, once `open` is set. For None, its answer never ends."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.events, self.requests, self.status = [], [], lambda event: 200
        self.headers, self.times = {"Location": "/elsewhere"}, []
        self.open = threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = json.loads(body) if "json" in self.headers["Content-Type"] else body.decode()
        self.server.times.append(time.monotonic())
        self.server.requests.append((self.path, dict(self.headers)))
        self.server.open.wait()
        if (status := self.server.status(event)) == 200:
            self.server.events.append(event)
        if status is None:
            self.trickle()
            return
        self.send_response(status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def trickle(self):
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nServer: ")
            while True:
                self.wfile.write(b"x")
                time.sleep(0.02)

    def log_message(self, *_):
        pass


class Broker:
    """Its subscriber has a lasting session, so it gets what was published before it could reconnect."""

    PASSWORD, TOPIC = "hunter2secret", "site/events"

    def __init__(self, folder, settings="", tls=None):
        need("paho")
        from paho.mqtt.client import CallbackAPIVersion, Client

        search = os.environ["PATH"] + os.pathsep + "/usr/sbin"
        self.program = shutil.which("mosquitto", path=search) or lacking("needs the program mosquitto")
        self.folder, self.port, self.events = folder, free_port(), []
        self.url = f"mqtt{'s' * bool(tls)}://me:{self.PASSWORD}@127.0.0.1:{self.port}/{self.TOPIC}"
        subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "logins", "me", self.PASSWORD], check=True)
        (folder / "mosquitto.conf").write_text(
            f"listener {self.port} 127.0.0.1\npassword_file {folder}/logins\nmax_queued_messages 0\n"
            f"persistence true\npersistence_location {folder}/\nuser root\n{settings}"  # root stays root
        )
        self.start()
        subscribed = threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        client.on_connect = lambda *_: client.subscribe(self.TOPIC, qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda client, data, message: self.events.append(json.loads(message.payload))
        client.username_pw_set("me", self.PASSWORD)
        client.reconnect_delay_set(0.1, 0.5)
        if tls:
            client.tls_set(tls)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        wait_for(subscribed.is_set)

    def start(self):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self.process = subprocess.Popen(
            [self.program, "-c", self.folder / "mosquitto.conf"], stderr=subprocess.DEVNULL
        )
        wait_for(listening)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.disconnect()
        self.client.loop_stop()
        self.stop()
