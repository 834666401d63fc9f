"""The modules that a node's traits name are imported before its worker is forked."""

import flowdet

NODES = """
import sys, flowdet

class Look(flowdet.Source):
    outputs = ("found",)
    traits = flowdet.Traits(preload=["colorsys", "no_such_module"])
    def frames(self):
        yield {"found": [name in sys.modules for name in ("colorsys", "wave")]}
"""


def test_a_worker_finds_them_imported(tmp_path):
    (tmp_path / "look.py").write_text(NODES)
    (result,) = flowdet.stream({"nodes": {"look": {"type": f"{tmp_path}/look.py:Look"}}})
    assert result["found"] == [True, False]
