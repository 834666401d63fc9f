import base64
import hashlib

import pytest

from flowdet.cli.doctor_checks import _wheels

ADVICE = "Run pip uninstall -y acme acme-gpu, then pip install acme, then pip install acme-gpu==2.0."


@pytest.fixture
def install(tmp_path, monkeypatch):
    """As pip does it: the later wheel's file replaces the earlier one's."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(name):
        (tmp_path / "acme.py").write_text(name)
        digest = base64.urlsafe_b64encode(hashlib.sha256(name.encode()).digest()).decode().rstrip("=")
        (info := tmp_path / f"{name.replace('-', '_')}-2.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.0\n")
        (info / "RECORD").write_text(f"acme.py,sha256={digest},{len(name)}\n{info.name}/RECORD,,\n")

    return install


def diagnosis():
    return _wheels("acme", "acme", ["acme", "acme-gpu"])


def test_a_variant_laid_over_the_required_wheel_is_fine(install):
    install("acme")
    install("acme-gpu")
    assert diagnosis()[1:] == ("acme 2.0, acme-gpu 2.0; acme-gpu is in use", False)


def test_a_variant_that_the_required_wheel_overwrote_is_to_be_installed_last(install):
    install("acme-gpu")
    install("acme")
    assert diagnosis().problem and diagnosis().text.endswith(ADVICE)


def test_files_that_went_with_the_other_wheel_are_missed(install, tmp_path):
    install("acme-gpu")
    assert not diagnosis().problem
    (tmp_path / "acme.py").unlink()
    assert diagnosis().problem
