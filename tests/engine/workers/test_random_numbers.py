"""Workers draw numbers of their own, and one replica draws those of a plain loop."""

import os
import random
import time

import cv2
import numpy as np

import flowdet
from tests.support import need


def draws(target, count=4, **keys):
    graph = flowdet.Graph()
    graph.add("draw", target, inputs={"number": "feed"}, **keys)
    return [result["draw"] for result in flowdet.stream(graph, range(count))]


def test_one_replica_draws_what_a_loop_does_over_two_runs():
    need("torch")
    import torch

    held, old = np.random.default_rng(), np.random.RandomState()

    def draw(number):
        return [random.random(), np.random.normal(), torch.rand(1).item(), held.random(), old.rand()]

    def seed():
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        held.bit_generator.state = np.random.PCG64(1).state
        old.seed(2)

    seed()
    expected = [draw(number) for number in range(9)]
    seed()
    assert [*draws(draw), *draws(draw), draw(8)] == expected


def test_replicas_set_up_alike_and_then_draw_apart():
    shared = np.random.default_rng(0)

    class Draw(flowdet.Node):
        inputs, outputs, stateless = ("number",), ("value",), True

        def setup(self):
            self.weights, self.number = np.random.rand(), self.replica
            self.held = {"generators": [random.Random(0), np.random.RandomState(0)]}

        def process(self, frame, number):
            time.sleep(0.02)
            drawn = [one.random() for one in (random, np.random, shared, *self.held["generators"])]
            return {"value": [self.number, self.weights, *drawn, cv2.randu(np.zeros(1), 0, 1).item()]}

    replicas, weights, *columns = zip(*draws(Draw, 40, replicas=2), strict=True)
    assert set(replicas) == {0, 1} and len(set(weights)) == 1
    assert [len(set(column)) for column in columns] == [40] * 6


def test_a_replacement_does_not_repeat_the_dead_worker(tmp_path):
    generator, died = random.Random(0), tmp_path / "died"

    def draw(number):
        if number == 4 and not died.exists():
            died.touch()
            time.sleep(0.1)  # for the earlier results to leave
            os._exit(1)
        return generator.random()

    assert len(set(draws(draw, 8))) == 8


def test_two_nodes_draw_apart_and_leave_other_generators_alone():
    shared = np.random.default_rng()

    def draw(number):
        return [shared.random(), random.random()]

    graph = flowdet.Graph()
    for name in ("one", "other"):
        graph.add(name, draw, inputs={"number": "feed"})
    np.random.seed(0)
    results = [result for _ in range(2) for result in flowdet.stream(graph, range(3))]
    assert len({value for result in results for name in ("one", "other") for value in result[name]}) == 24
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_a_source_that_is_replayed_after_a_death_gives_the_same_frames(tmp_path):
    died = tmp_path / "died"

    class Noise(flowdet.Source):
        outputs = ("value",)
        traits = flowdet.Traits(position_moves="before_yield")

        def setup(self):
            self.generator, self.position = random.Random(0), 0

        def frames(self):
            for index in range(6):
                value = self.generator.random()
                if index == 3 and not died.exists():
                    died.touch()
                    os._exit(1)
                if index == self.position:
                    self.position += 1
                    yield {"value": value}

        def snapshot(self):
            return self.position

        def restore(self, state):
            self.position = state

    graph, loop = flowdet.Graph(), random.Random(0)
    graph.add("noise", Noise)
    assert [result["noise"] for result in flowdet.stream(graph)] == [loop.random() for _ in range(6)]
    assert died.exists()


def test_nodes_that_share_a_process_set_up_alike_in_each_replica():
    class Weigh(flowdet.Node):
        inputs, outputs, stateless = ("number",), ("value",), True

        def setup(self):
            self.weights = random.random()

        def process(self, frame, number):
            time.sleep(0.01)
            return {"value": [self.replica, self.weights, random.random()]}

    graph = flowdet.Graph()
    graph.add("one", Weigh, inputs={"number": "feed"}, process="both", replicas=2)
    graph.add("other", Weigh, inputs={"number": "one"}, process="both", replicas=2)
    results = [result["other"] for result in flowdet.stream(graph, range(40))]
    assert [len(set(column)) for column in zip(*results, strict=True)] == [2, 1, 40]
