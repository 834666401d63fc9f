"""What users install and import."""

import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import flowdet
from tests.support import ROOT, read_lines

PUBLIC = {
    *("Node", "Source", "Frame", "Tensor", "Traits", "InputPath", "function", "note", "tally"),
    *("run", "stream", "Pipeline", "Graph", "testing", "__version__"),
    *("Fact", "Need", "LONG_SIDE", "MIN_SCORE", "ORIGINAL_SIZE", "WANTED_BY", "WHEN_MOVING"),
    *("FlowdetError", "GraphError", "RunError", "OptionError", "BadFrame", "NotSeekable"),
}


def test_the_public_names_are_those_documented():
    documented = set(re.findall(r"(?m)^\| `flowdet\.(\w+)", (ROOT / "docs/reference/python.md").read_text()))
    assert set(flowdet.__all__) == PUBLIC == documented
    assert all(getattr(flowdet, name) for name in PUBLIC)


def test_nothing_in_the_package_unpickles_but_what_a_runs_own_processes_send():
    loaders = re.compile(
        r"pickle\.(loads?|Unpickler)\(|allow_pickle=True|weights_only=False|recv_pyobj|yaml\.(unsafe|full)_load\("
    )
    found = [path.name for path in (ROOT / "flowdet").rglob("*.py") if loaders.search(path.read_text())]
    assert sorted(found) == ["interpreter.py", "objects.py"]


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in ("flowdet", "graphs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"],
        cwd=source,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert sum(entry.file_size for entry in wheel.infolist() if "/weights/" in entry.filename) < 24.8e6
        wheel.extractall(tmp_path / "site")
    shutil.rmtree(source)
    # Without `site`, the editable install of the checkout is out of sight.
    env = {"PYTHONPATH": f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}", "HOME": str(tmp_path)}
    command = [sys.executable, "-S", "-m", "flowdet", "run", "dod", "--frames", "2", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    assert sum(len(line["detections"]) for line in read_lines(tmp_path / "out/detections.jsonl")) > 0
