"""A real run with a dashboard, and requests to it."""

import contextlib
import http.client
import json
import re
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.runs import Running, until

NODES = Path(__file__).with_name("watched_nodes.py")
ONE_CAMERA = {
    "nodes": {
        "read": {"type": f"{NODES}:Cameras"},
        "find": {"type": f"{NODES}:Finder", "inputs": {"rgb": "read.rgb"}},
    }
}


@contextlib.contextmanager
def watched(graph, out, *arguments):
    with Running(graph, "--dashboard", 0, "--out", out, "--quiet", *arguments) as run:
        read_address(run)
        run.out = out
        until(lambda: get(run, "/state")[0] == 200 and state(run)["frames"]["done"])
        yield run


def read_address(run):
    printed = re.fullmatch(r".* (http://127.0.0.1:(\d+)/)\?token=(\w+)\n", run.stderr.readline())
    run.url, run.port, run.token = printed[1], int(printed[2]), printed[3]


def reply_to(run, path, method="GET", **headers):
    time.sleep(0.05)  # tests ask until the answer changes, and should leave the run its core
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", run.port, timeout=30)) as connection:
        connection.request(method, path, headers={"Authorization": f"token {run.token}"} | headers)
        reply = connection.getresponse()
        return reply.status, reply.read(), reply.headers


def get(run, path, method="GET", **headers):
    return reply_to(run, path, method, **headers)[:2]


def state(run):
    return json.loads(get(run, "/state")[1])


def metrics(run):
    families = text_string_to_metric_families(get(run, "/metrics")[1].decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
