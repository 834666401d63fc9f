"""A wrong graph is refused with the file, the line and the likely fix."""

import resource

import pytest

from flowdet import GraphError
from flowdet.graph.load import load_plan
from tests.runs import CAST
from tests.support import cli

GOOD = """\
version: 1
params:
  count: 3
nodes:
  read:
    type: cast.py:Ramp
    options: {count: "${count}"}
  add:
    type: cast.py:Add
    inputs: {image: read.image}
  log:
    type: cast.py:Log
    inputs: {image: add}
"""

ODD = """
import flowdet

class Grey(flowdet.Source):
    outputs = ("image", "mask")
    gives = {"image": flowdet.Tensor("uint8", (None, None))}
    def frames(self):
        yield {}

class Colour(flowdet.Node):
    inputs = ("image")
    outputs = ("image",)
    accepts = {"image": flowdet.Tensor("uint8", (None, None, 3))}
    def process(self, frame, image): ...

class Clash(Colour):
    threads: int = 1

class Half(Colour):
    def snapshot(self): ...

class Needy(Colour):
    size: int

class Unfit(Colour):
    def process(self, image): ...

class Plain: ...
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cast.py").write_text(CAST.read_text())
    (tmp_path / "odd.py").write_text(ODD)
    (tmp_path / "broken.py").write_text("import flowdet\nimport no_such_package\n")
    (tmp_path / "typo.py").write_text("\n\ndef oops(:\n")
    (tmp_path / "eager.py").write_text("import flowdet\nflowdet.run('g.yaml', executor='inline')\n")
    return tmp_path


def problems(folder, text, *settings):
    (folder / "g.yaml").write_text(text)
    with pytest.raises(GraphError) as caught:
        load_plan("g.yaml", settings)
    return caught.value.problems


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("version: 1", "version: 2", 1, "upgrade flowdet"),
        ("version: 1", "windw: 4", 1, 'Did you mean "window"?'),
        ("version: 1", "window: none", 1, "valid integer"),
        ("version: 1", "window: true", 1, "valid integer"),
        ("version: 1", "extends: dodd", 1, 'Did you mean "dod"?'),
        ("version: 1", "devices: {ps: {cpus: [4095]}}", 1, "may use only"),
        ("version: 1", "devices: {ps: {slot: 1}}", 1, 'Did you mean "slots"?'),
        ("count: 3", "count: many", 3, 'option "count": should be a valid integer'),
        ("count: 3", "count: ${count}", 3, "in a circle"),
        ("${count}", "${cuont}", 7, 'Did you mean "count"?'),
        ("${count}", "${env:NOT_SET_ANYWHERE}", 7, "is not set"),
        ('"${count}"', "${count}", 7, "quote a reference"),
        ("{count:", "{cont:", 7, 'Did you mean "count"?'),
        ("read.image", "read.imag", 10, '"read" has no such output. Did you mean "image"?'),
        ("read.image", "raed.image", 10, 'Did you mean "read"?'),
        ("read.image", "add", 10, "cycle: add -> add"),
        ("read.image", "[read, read]", 10, "carry the same frames"),
        ("    inputs: {image: read.image}\n", "", 8, 'needs the input "image"'),
        ("    type: cast.py:Add\n", "", 8, 'has no "type"'),
        ("    type: cast.py:Add\n", "\ttype: cast.py:Add\n", 9, "Use spaces"),
        ("version: 1", "```yaml", 1, "Remove the Markdown fence"),
        ("version: 1", "version:\u00a01", 1, "no-break space"),
        ("cast.py:Add", "DELAY", 9, 'Did you mean "delay"?'),
        ("cast.py:Add", "dealy", 9, 'Did you mean "delay"?'),
        ("cast.py:Add", "cast.py:Ad", 9, 'Did you mean "Add"?'),
        ("cast.py:Add", "cast.py", 9, "Write cast.py:NAME"),
        ("cast.py:Add", "gone.py:Add", 9, "beside the graph file"),
        ("cast.py:Add", "broken.py:Add", 9, "broken.py:2: ModuleNotFoundError"),
        ("cast.py:Add", "typo.py:Add", 9, "typo.py:3: SyntaxError"),
        ("cast.py:Add", "eager.py:Add", 9, '__name__ == "__main__"'),
        ("cast.py:Add", "odd.py:Plain", 9, "is not a node"),
        ("cast.py:Add", "odd.py:Clash", 9, "is a node key"),
        ("cast.py:Add", "odd.py:Half", 8, "only one of snapshot() and restore()"),
        ("cast.py:Add", "odd.py:Needy", 8, 'option "size": it has no default'),
        ("cast.py:Add", "cast.py:Add\n    type: delay", 10, "already set at g.yaml:9"),
        ("cast.py:Add", "cast.py:Add\n    replica: 2", 10, 'Did you mean "replicas"?'),
        ("cast.py:Add", "cast.py:Add\n    amount: 2", 10, 'goes under "options"'),
        ("cast.py:Add", "cast.py:Add\n    replicas: 100000", 10, "less than or equal to 512"),
        ("{image: add}", "{image: add}\n    device: nup\ndevices: {npu: {}}", 14, 'not under "devices"'),
        ("cast.py:Add", "odd.py:Unfit", 8, "Write process(self, frame, image)"),
        ("cast.py:Add", "cast.py:Add\n    batch: 4", 10, "no process_batch"),
        ("cast.py:Add", "cast.py:Add\n    when: maybe", 10, "true or false"),
        ("cast.py:Add", "!!python/object/apply:os.getpid []", 9, "cannot use the tag"),
        ("cast.py:Log", "cast.py:Log\n    replicas: 2", 13, "stateless = True"),
    ],
)
def test_one_mistake_is_one_message(folder, old, new, line, words):
    (problem,) = problems(folder, GOOD.replace(old, new))
    assert problem.startswith(f"g.yaml:{line}: ")
    assert words in problem


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("cuont=3", 'Did you mean "count"?'),
        ("count=lots", "valid integer"),
        ("count", "param=value"),
        ("ad.amount=1", 'Did you mean "add"?'),
        ("add.amuont=1", 'Did you mean "amount"?'),
        ("x*.replicas=2", "no node is named"),
        ("devices.npu.slots=2", 'no device "npu"'),
        ("add.on_error=ignore", "'stop' or 'skip'"),
    ],
)
def test_a_wrong_setting_is_named(folder, setting, words):
    (problem,) = problems(folder, GOOD, setting)
    assert problem.startswith(f'setting "{setting}": ')
    assert words in problem


def test_declared_tensors_refuse_a_mismatch(folder):
    (problem,) = problems(folder, GOOD, "read.type=odd.py:Grey", "read.options={}", "add.type=odd.py:Colour")
    assert 'needs uint8 [?,?,3] on "image", but "read.image" gives uint8 [?,?]' in problem


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        ("nms.inputs.records=npu.heads", 'needs records on "records", but "npu.heads" gives heads'),
        ("nms.inputs.geometry=pre.image", "needs geometry"),
        ("detpost.inputs.heads=make", "needs heads"),
        ("write.inputs.detections=detpost", "needs detections"),
        ("draw.inputs.detections=read.image", "needs detections"),
        ("draw.inputs.image=nms", "needs an array"),
        ("video.inputs.picture=pre.geometry", "gives geometry"),
    ],
)
def test_a_detection_graph_that_is_wired_to_the_wrong_output_is_refused(wire, words):
    with pytest.raises(GraphError) as refusal:
        load_plan("single", [wire])
    (problem,) = refusal.value.problems
    assert problem.startswith(f'setting "{wire}": ')
    assert words in problem


def test_a_join_of_two_sources_is_refused(folder):
    text = (
        GOOD
        + "  other: {type: cast.py:Ramp}\n  pair: {type: cast.py:Pair, inputs: {left: add, right: other}}\n"
    )
    (problem,) = problems(folder, text)
    assert "joins frames of different sources" in problem


def test_the_command_gives_every_mistake_at_once_without_a_traceback(folder):
    text = GOOD.replace("{count:", "{cont:").replace("read.image", "read.imag").replace("py:Log", "py:Lag")
    (folder / "g.yaml").write_text(text + "extra: 1\n")
    for command in ("check", "run"):
        result = cli(command, "g.yaml", status=2)
        assert sorted(line.split(": ")[0] for line in result.stderr.splitlines()) == [
            f"g.yaml:{n}" for n in (10, 12, 14, 7)
        ]
        assert not result.stdout
    assert not (folder / "runs").exists()


def alias_bomb():
    lines = ["params:", "  a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]"]
    return "\n".join(lines + [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)])


def param_bomb(template):
    lines = [f"  a{n}: {template.replace('@', f'${{a{n - 1}}}')}" for n in range(1, 35)]
    return "\n".join(["params:", "  a0: xx", *lines, "window: ${a34}"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (2 << 20), "1 MiB at most"),
        ("nodes: " + "[" * 200 + "]" * 200, "nest 40 deep"),
        ("nodes: " + "[" * 900_000, "nest 40 deep"),
        (alias_bomb(), "fewer aliases"),
        (param_bomb('["@", "@", "@"]'), "expands too far"),
        (param_bomb('"@@@"'), "over 1 MiB"),
        ("nodes: {again: {type: g.yaml}}", "contains itself"),
        ("extends: ./g.yaml", "neither a graph file"),
        ("", "a graph is a mapping"),
    ],
    ids=range(9),
)
def test_limits_are_refused_under_a_cap_on_memory(folder, text, words):

    (folder / "g.yaml").write_text(text)
    cap = 4 << 30
    result = cli(
        "check", "g.yaml", status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    )
    assert words in result.stderr


def test_sub_graphs_that_multiply_are_refused(folder):
    for level in range(12):
        nodes = "".join(f"  n{n}: {{type: s{level + 1}.yaml}}\n" for n in range(9))
        (folder / f"s{level}.yaml").write_text("nodes:\n" + nodes)
    (folder / "s12.yaml").write_text("nodes: {leaf: {type: delay}}")
    assert "2000 nodes at most" in problems(folder, "nodes: {top: {type: s0.yaml}}")[-1]


def test_graphs_that_extend_each_other_are_refused(folder):
    (folder / "other.yaml").write_text("extends: g.yaml")
    assert "Is it a circle?" in problems(folder, "extends: other.yaml")[0]


@pytest.mark.parametrize(
    ("settings", "blamed"),
    [
        (["rgb=/no/such", "ir=/no/such/either"], "rgb=/no/such"),
        (["model=~/missing.onnx"], "model=~/missing.onnx"),
    ],
)
def test_a_refused_path_is_blamed_on_the_setting_that_gave_it(settings, blamed):
    with pytest.raises(GraphError) as refusal:
        load_plan("dod", settings)
    (problem,) = refusal.value.problems
    assert problem.startswith(f'setting "{blamed}"')
