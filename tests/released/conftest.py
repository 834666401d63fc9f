import functools
import json
import lzma
import os
import shutil
from pathlib import Path

import pytest

from tests.released import observe

RELEASES = sorted(user.parent for user in Path(__file__).parent.glob("*/user"))


def pytest_generate_tests(metafunc):
    """A test that takes `resume_entry` runs on each entry of each release's resume.json, and so on."""
    for argument in (name for name in metafunc.fixturenames if name.endswith("_entry")):
        cases = [
            pytest.param(release, (name, entry), id=f"{release.name}-{name}")
            for release in RELEASES
            for index in release.glob(f"{argument[:-6]}.json")  # 0.1.0 had no site
            for name, entry in json.loads(index.read_text()).items()
            if not _is_repeat(index, name, entry)
        ]
        metafunc.parametrize(("release", argument), cases, indirect=["release"])


def _is_repeat(index, name, entry):
    """Whether an earlier release has the same promise about the surface, which is then tested there."""
    if index.name != "surface.json" or name.endswith(", copied"):  # each release has its own copies
        return False
    earlier = RELEASES[: RELEASES.index(index.parent)]
    return any(_surface(release).get(name) == entry for release in earlier)


@functools.cache
def _surface(release):
    return observe.read_json(release / "surface.json")


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """Works in a copy of the release's folder, with the model cache that it left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def unpack(*folders):
        for folder in folders:
            source = request.param / folder
            Path(folder).parent.mkdir(exist_ok=True)
            copy = shutil.copytree if source.is_dir() else shutil.copy
            copy(source, folder)
        for path in [path for path in Path().rglob("*") if path.is_file()]:
            _restore(path)

    unpack.folder = request.param
    return unpack


def _restore(path):
    if path.suffix == ".xz":
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
    elif path.suffix in (".json", ".jsonl", ".yaml"):
        text = path.read_bytes()
        for placeholder, place in observe.placeholders().items():
            text = text.replace(placeholder.encode(), place.encode())
        path.write_bytes(text)
    if path.parts[0] == "inputs":
        os.utime(path, (observe.INPUT_DATE, observe.INPUT_DATE))
