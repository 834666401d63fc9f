import flowdet
from tests.media.films import film


def look(image):
    return image.mean()


def test_sources_that_wait_for_their_frames_time_are_not_slow(tmp_path):
    clip = str(film(tmp_path / "a.mp4", 30))
    read = {"type": "reader", "each": {"a": clip, "b": clip}}
    read["options"] = {"paths": {"image": "${each}"}, "realtime": True}
    graph = {"nodes": {"read": read, "look": {"type": look, "inputs": {"image": "read"}}}}
    report = flowdet.run(graph, out=tmp_path / "run")
    for node in map(report["nodes"].get, "ab"):
        assert node["mean_ms"] <= node["cpu_ms"] + node["core_wait_ms"] + 0.01
