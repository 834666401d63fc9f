import json

import pytest

from flowdet.errors import GraphError
from flowdet.nodes import Delay
from flowdet.profiling.simulation.timing_files import timings_for, timings_text
from tests.profiling.tuning.graphs import line, table

PLAN = line("read", "pre_a", "pre_b", pre_b={"device": "pl"})


def read(tmp_path, *texts, plan=PLAN):
    paths = [tmp_path / f"t{number}.yaml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return timings_for(plan, map(str, paths))[0]


def times(timings):
    return [timings.of(node).ms for node in PLAN.nodes.values()]


def test_nodes_are_found_by_name_glob_and_device(tmp_path):
    assert times(read(tmp_path, "nodes: {'*': 1, pre_*: {ms: 2e0}, pre_*@pl: 3}")) == [1, 2, 3]


def test_a_second_file_overrides_only_what_it_states(tmp_path):
    timings = read(
        tmp_path, "cores: 8\nnodes: {read: 1, pre_a: 2, pre_b: 3}", "\ufeffnodes:\r\n  pre_*: 9\r\n"
    )
    assert (times(timings), timings.cores) == ([1, 9, 9], 8)


def test_an_empty_key_and_a_quoted_number_read_as_in_a_graph_file(tmp_path):
    timings = read(tmp_path, "version: '1'\ndescription:\ncopies:\ncores: '2'\nnodes: {'*': '1.5'}")
    assert (times(timings), timings.cores) == ([1.5] * 3, 2)


def test_what_is_written_reads_back_and_json_reads_too(tmp_path):
    timings = table(
        read={"ms": 1, "outputs": {"value": {"bytes": 5}}}, pre_a=2, pre_b=3, copies=[{"from": "a"}]
    )
    assert read(tmp_path, timings_text(timings)) == timings == read(tmp_path, json.dumps(timings.plain()))


def test_a_delay_needs_no_timing(tmp_path):
    plan = line("read", "hold", hold={"traits": Delay(ms=7).traits})
    timing = read(tmp_path, "nodes: {read: 1}", plan=plan).of(plan.nodes["hold"])
    assert (timing.ms, timing.cpu_ms) == (7, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: {read: 1}", "nothing for pre_a, pre_b"),
        ("nodes:\n  read: 1\n  pre_a: {ms: 1, cpums: 1}", r't0.yaml:3: .*Did you mean "cpu_ms"'),
        ("nodes:\n  read: -1", r"t0.yaml:2: .*greater than or equal to 0, but it is -1"),
        ("nodes: {read: .nan}", "finite"),
        ("nodes: {read: fast}", "valid number"),
        ("nodes: {read: {cpu_ms: 1}}", r'"nodes.read.ms" is missing'),
        ("nodes: {'*': 1, '*': 2}", "already set"),
        ("version: 2", '"version" should be 1'),
        ("cores: 0", '"cores" should be greater'),
        ("", "timings are a mapping"),
        (b"\x89PNG\xff", "not UTF-8"),
    ],
)
def test_bad_timings_are_refused_with_their_place(tmp_path, text, message):
    with pytest.raises(GraphError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text", ['{"version": 1, "graph": "dod", "fra', '{"version": 1, "graph": "x", "nodes": 3}']
)
def test_a_damaged_report_is_named(tmp_path, text):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(GraphError, match=r"report\.json is damaged"):
        timings_for(PLAN, [str(tmp_path)])


def test_an_unknown_name_suggests_the_table_that_ships():
    with pytest.raises(GraphError, match='Did you mean "100tai"'):
        timings_for(PLAN, ["100ta"])
