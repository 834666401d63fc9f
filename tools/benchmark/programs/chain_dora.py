"""Messages through a chain of dora-rs nodes.

dora-rs drops the oldest message when a queue is full. Its `backpressure` policy gives up shared memory and
still drops at a cap, so the sender is held back by a `window` of credit from the last node instead. Even
then a few may be lost; only arrivals count.
"""

import time

import numpy as np
import pyarrow as pa
from dora import Node

from tools.benchmark.programs import dora_flow, messages
from tools.benchmark.programs.job import job, role

PATIENCE_S = 0.1  # for credit; after that the messages in flight are taken for lost


def acknowledged(node: Node) -> int | None:
    event = node.next(PATIENCE_S)
    return event["value"][0].as_py() if event and event["type"] == "INPUT" else None


def send_one(node: Node, orders, index: int, last: bool) -> None:
    if orders.in_place:
        with node.send_output_raw("value", orders.size) as buffer:
            messages.write(np.frombuffer(buffer, np.uint8), index, last)
    else:
        node.send_output("value", pa.array(messages.write(np.empty(orders.size, np.uint8), index, last)))


def send(node: Node, orders) -> None:
    answered = 0
    while answered < 3:  # uncounted, while its pools and routes are being made
        send_one(node, orders, -1, False)
        answered += acknowledged(node) is not None
    received = -1
    for index, last in messages.turns():
        while index - received > orders.window:
            received = index - 1 if (newest := acknowledged(node)) is None else max(received, newest)
        send_one(node, orders, index, last)
    time.sleep(3 * PATIENCE_S)  # its shared memory must outlive the messages in flight


def pass_on(node: Node, orders) -> None:
    for event in dora_flow.inputs(node):
        node.send_output("value", event["value"])


def receive(node: Node, orders) -> None:
    arrivals, told = messages.Arrivals(), 0
    for event in dora_flow.inputs(node):
        if arrivals.add(event["value"].to_numpy()):
            break
        if not arrivals.sent or arrivals.sent - told >= min(orders.window // 2, 16):
            told = arrivals.sent
            node.send_output("credit", pa.array([told - 1]))
    arrivals.answer()


def start(orders) -> None:
    nodes = {"send": {"inputs": {"credit": {"source": "receive/credit"}}, "outputs": ["value"]}}
    for name in ["pass_on", "receive"][3 - orders.processes :]:
        source = {"source": f"{list(nodes)[-1]}/value", "queue_size": 2 * orders.window}
        nodes[name] = {"inputs": {"value": source}, "outputs": ["value", "credit"]}
    dora_flow.run(__spec__.name, nodes, orders.size)


if __name__ == "__main__":
    if role():
        {"send": send, "pass_on": pass_on, "receive": receive}[role()](dora_flow.join(), job())
    else:
        start(job())
