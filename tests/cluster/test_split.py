"""Which nodes go to the machines, and which graphs are refused. No Ray is started here."""

import pytest

import flowdet
from flowdet.cluster.split import Split
from flowdet.graph.load import load_plan
from flowdet.graph.plan import Port


class Track(flowdet.Node):
    inputs = outputs = ("value",)

    def process(self, frame, value):
        return {"value": value}


def dod_with(node, reads, **changed):
    graph = flowdet.Graph(extends="dod")
    graph.add("track", node, inputs={"value": reads})
    for name, inputs in changed.items():
        graph.change(name, inputs=inputs)
    return graph


def refusal(graph, *settings):
    with pytest.raises(flowdet.GraphError, match="cannot be sharded") as caught:
        Split(load_plan(graph, settings)).check()
    return str(caught.value)


@pytest.mark.parametrize("graph", ["dod", "single", "tiled", "late-fusion"])
def test_only_the_writer_of_a_shipped_graph_stays_on_the_driver(graph):
    split = Split(load_plan(graph))
    split.check()
    assert split.plan.nodes.keys() - split.remote.keys() == {"write"}
    assert {port.name for port in split.crossing} <= {"detections", "geometry", "size"}


def test_a_tracker_after_the_detector_runs_on_the_driver():
    split = Split(load_plan(dod_with(Track, "nms", write={"detections": "track"})))
    split.check()
    assert split.crossing == {Port("nms", "detections"): "track", Port("pre_rgb", "geometry"): "write"}


def test_a_live_source_is_refused():
    assert '"read" is a live source' in refusal("dod", "read.camera=true")


def test_a_source_without_a_listing_is_refused():
    assert "no listing to divide" in refusal("dod", "read.realtime=true")


def test_a_stateful_node_ahead_of_the_model_is_refused():
    text = refusal(dod_with(Track, "read.ir", ir={"image": "track"}))
    assert 'the stateful node "track" comes before "npu"' in text


@pytest.mark.parametrize(
    ("graph", "settings", "words"),
    [
        (
            dod_with(Track, "nms", draw={"detections": "track"}),
            [],
            'follows the stateful "track".*draw=false',
        ),
        (dod_with(Track, "make_rgb.tensor"), [], '"track" is stateful.*make_rgb.tensor'),
        ("dod", ["draw.lossy=true"], '"draw" is lossy.*read.rgb'),
        ("dod", ["video.fps=10"], '"video" is stateful.*draw.picture'),
    ],
)
def test_pixels_may_not_cross_the_network(graph, settings, words):
    with pytest.raises(flowdet.GraphError, match=words):
        Split(load_plan(graph, settings)).check()
