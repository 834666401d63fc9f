"""Helpers that tests of every layer share."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FLOWDET = [sys.executable, "-m", "flowdet"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="of Linux only")


def lacking(reason):
    """Skips, except in CI, where everything must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need(module):
    if importlib.util.find_spec(module) is None:
        lacking(f"needs the Python package {module}")


def need_program(name):
    return shutil.which(name) or lacking(f"needs the program {name}")


def cli(*arguments, status=0, **kwargs):
    """Runs the real command, and checks its exit status unless that is None."""
    result = subprocess.run([*FLOWDET, *map(str, arguments)], capture_output=True, text=True, **kwargs)
    assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_report(folder):
    return json.loads((Path(folder) / "report.json").read_text())
