import subprocess
import sys

from tests.support import ROOT


def test_a_short_soak_under_random_kills_loses_nothing():
    command = [sys.executable, "-m", "tools.soak", "--frames", "20000", "--kills", "30", "--results-only"]
    command += ["--supervisor-kills", "2"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "rows, all exact and in order" in result.stdout
