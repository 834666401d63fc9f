"""`map`, `per_source`, `process` and `on_source_end` in real runs."""

import itertools
import json

import pytest

import flowdet
from tests.runs import chain, node, values
from tests.support import read_lines

both = pytest.mark.parametrize("executor", ["process", "inline"])


def own(kind, inputs=None, options=None, **keys):
    wired = {"inputs": inputs} if inputs else {}
    return {
        "type": f"tests.engine.executors.topology_nodes:{kind}",
        "options": options or {},
        **wired,
        **keys,
    }


def embedding(counts, options=None, **keys):
    inputs = {"crop": "read.crops", "name": "read.names"}
    embed = own("Embed", inputs, options, **{"map": ["crop", "name"]} | keys)
    return {"nodes": {"read": own("Crops", options={"counts": counts}), "embed": embed}}


def rows(graph, out, **keys):
    with flowdet.stream(graph, results=["embed"], out=out, failed=True, **keys) as results:
        return [result.error or result["row"] for result in results], results.report


@both
def test_map_gives_a_list_in_the_items_order_and_fills_batches_across_frames(tmp_path, executor):
    counts = [3, 0, 1, 4, 2, 2]
    graph = embedding(counts, batch={"size": 4, "wait_ms": 60_000})
    got, report = rows(graph, tmp_path, executor=executor)
    assert got == [
        [[f"{n}-{item}", 10 * n + item] for item in range(count)] for n, count in enumerate(counts)
    ]
    assert report["frames"]["done"] == report["nodes"]["embed"]["frames"] == 6
    assert report["nodes"]["embed"]["counts"] == {"items": 12, "batches of 4": 3}


def test_the_items_of_one_frame_run_on_several_replicas_at_once(tmp_path):
    got, _ = rows(embedding([3], {"meet": 3}, replicas=3, timeout_s=60), tmp_path)
    assert len(got[0]) == 3


@pytest.mark.parametrize(
    ("how", "times", "error"), [("kill", 1, None), ("kill", 9, "killed"), ("bad", 9, "smudged")]
)
def test_an_item_is_tried_again_and_its_failure_fails_only_its_frame(tmp_path, how, times, error):
    got, report = rows(embedding([2, 3, 1], {"how": how, "at": [11], "times": times}, replicas=2), tmp_path)
    assert [len(got[0]), len(got[2])] == [2, 1]
    assert got[1].startswith('node "embed": item 1: ') and error in got[1] if error else len(got[1]) == 3
    assert report["frames"]["failed"] == bool(error)


@pytest.mark.parametrize(
    ("feed", "why"),
    [
        ({"crop": {"a": 1}, "name": []}, 'on "crop", but that is a dict'),
        ({"crop": [1], "name": []}, '1 on "crop" and 0 on'),
    ],
)
def test_map_names_a_value_that_is_no_list_or_of_another_length(tmp_path, feed, why):
    graph = {
        "nodes": {"embed": own("Embed", {"crop": "feed.crop", "name": "feed.name"}, map=["crop", "name"])}
    }
    with pytest.raises(flowdet.RunError, match=why):
        list(flowdet.stream(graph, [feed], out=tmp_path, executor="inline"))


def cameras(middle, count=10):
    sources = {name: node("Listed", count=count + n) for n, name in enumerate("abc")}
    return {
        "nodes": sources | {"mid": middle | {"inputs": {"image": list("abc")}}, "log": node("Log", "mid")}
    }


def by_source(out):
    lines = sorted(read_lines(out / "log.jsonl"), key=lambda row: row["source"])
    return {
        name: [row["value"] for row in own]
        for name, own in itertools.groupby(lines, lambda row: row["source"])
    }


def test_per_source_keeps_each_count_through_crashes_and_a_resume_with_other_replicas(tmp_path):
    graph = cameras(own("Count", options={"at": [3, 8], "times": 2}, replicas=2))
    flowdet.run(graph, out=tmp_path, frames=6)
    assert len({json.loads((tmp_path / f"{name}.json").read_text())[1] for name in "abc"}) == 2
    flowdet.run(graph, out=tmp_path, resume=True, settings=["mid.replicas=8"])
    assert by_source(tmp_path) == {name: list(range(1, 11 + n)) for n, name in enumerate("abc")}
    assert [json.loads((tmp_path / f"{name}.json").read_text())[0] for name in "abc"] == [10, 11, 12]


def test_the_key_overrides_the_class_and_a_resume_refuses_that_change(tmp_path):
    graph = cameras(own("Count", per_source=False))
    flowdet.run(graph, out=tmp_path, executor="inline")
    assert max(values(tmp_path)) == 33
    assert "per_source: false" in (tmp_path / "graph.yaml").read_text()
    with pytest.raises(flowdet.GraphError, match='"per_source" of node "mid" changed'):
        flowdet.run(graph, out=tmp_path, resume=True, settings=["mid.per_source=true"], executor="inline")


def test_a_cameras_state_is_kept_when_its_node_becomes_per_source(tmp_path):
    graph = chain(node("Camera", ms=1), own("Count"), node("Log"))
    for frames, setting in ((3, "false"), (6, "true"), (9, "false")):
        settings = [f"n1.per_source={setting}"]
        flowdet.run(graph, out=tmp_path, frames=frames, resume=True, settings=settings, executor="inline")
    assert values(tmp_path) == list(range(1, len(values(tmp_path)) + 1))


@both
def test_each_source_gives_its_remainder_once_and_a_resume_undoes_an_early_one(tmp_path, executor):
    graph = cameras(own("Clips"))
    flowdet.run(graph, out=tmp_path, frames=6, executor=executor)
    assert by_source(tmp_path) == {name: [6, 9] for name in "abc"}
    for _ in range(2):
        report = flowdet.run(graph, out=tmp_path, resume=True, executor=executor)
        assert by_source(tmp_path) == {"a": [6, 22, 17], "b": [6, 22, 27], "c": [6, 22, 38]}
        assert report["frames"] == {"read": 33, "done": 33, "dropped": 0, "failed": 0}


def test_a_closing_frame_that_fails_is_listed(tmp_path):
    graph = chain(node("Camera", count=2), own("Clips", options={"how": "bad"}), node("Log"))
    report = flowdet.run(graph, out=tmp_path, executor="inline")
    assert [(one["name"], one["reason"]) for one in report["failures"]] == [("end of read", "too short")]


def test_nodes_of_one_process_pass_arrays_without_a_copy_and_are_reported_apart(tmp_path):
    graph = chain(
        node("Listed"), own("Where", process="p"), own("Where", process="p"), own("Where"), node("Log")
    )
    report = flowdet.run(graph, out=tmp_path)
    first, second, third = (read_lines(tmp_path / f"n{number}.jsonl") for number in (1, 2, 3))
    assert [(pid, made) for pid, _, made in first] == [(pid, given) for pid, given, _ in second]
    assert first[0][0] != third[0][0]
    assert values(tmp_path) == list(range(3, 23))
    for name in ("n1", "n2"):
        assert (report["nodes"][name]["frames"], report["nodes"][name]["counts"]) == (20, {"calls": 20})


def test_a_reused_array_cannot_change_under_a_reader_that_keeps_it(tmp_path):
    maker, reader = (own("Where", None, one, process="p") for one in ({"reuses": True}, {"keeps": True}))
    flowdet.run(chain(node("Listed"), maker, reader, node("Log")), out=tmp_path)
    assert values(tmp_path) == list(range(2, 22))


@pytest.mark.parametrize(("source", "how"), [("Listed", "kill"), ("Replayable", "kill"), ("Listed", "hang")])
def test_a_crash_in_a_shared_process_is_as_without_it(tmp_path, source, how):
    def run(out, **process):
        crashy = node("Add", how=how, at=[5], times=9, retries=1, timeout_s=1 if how == "hang" else None)
        nodes = (node(source, count=12), node("Total"), crashy, node("Log"))
        report = flowdet.run(chain(*(one | process for one in nodes)), out=tmp_path / out)
        return (
            report["frames"],
            report["failures"],
            values(tmp_path / out),
            (tmp_path / out / "total").read_text(),
        )

    shared = run("shared", process="all")
    assert shared == run("apart")
    assert [(one["node"], one["index"]) for one in shared[1]] == [("n2", 5)]


@pytest.mark.parametrize("source", ["Listed", "Replayable"])
def test_an_error_in_a_shared_process_names_its_node_and_resumes_at_its_frame(tmp_path, source):
    nodes = (node(source), node("Total"), node("Add", how="raise", at=[7]), node("Log"))
    graph = chain(*(one | {"process": "all"} for one in nodes))
    with pytest.raises(flowdet.RunError, match='node "n2" failed on frame'):
        flowdet.run(graph, out=tmp_path)
    assert flowdet.run(graph, out=tmp_path, resume=True)["frames"]["done"] == 20
    assert values(tmp_path) == list(itertools.accumulate(range(20)))


def test_a_failed_setup_in_a_shared_process_names_its_node(tmp_path):
    nodes = (node("Listed"), node("Total"), node("Add", how="raise", setup_faults=9), node("Log"))
    with pytest.raises(flowdet.RunError, match=r'node "n2" failed in setup\(\)'):
        flowdet.run(chain(*(one | {"process": "all"} for one in nodes)), out=tmp_path)
