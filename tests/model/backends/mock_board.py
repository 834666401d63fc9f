"""An export for a Rockchip board, and a folder whose `rknnlite` is the mock."""

import json
import shutil
from pathlib import Path

from flowdet.model.backends.rknn_host import Recipe, digest
from flowdet.workshop.exporting.rknn import float_model
from flowdet.workshop.graph_inputs import stated_detector


def mock_board(folder, size, chip="rk3588", **network):
    """Gives the .rknn file. The folder must be on the path of whatever runs it."""
    (folder / "rknnlite").mkdir()
    (folder / "rknnlite/__init__.py").touch()
    shutil.copy(Path(__file__).with_name("mock_rknnlite.py"), folder / "rknnlite/api.py")
    model = float_model(stated_detector("dod-t", [f"size={size}"]), "int8")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    (folder / "m.rknn").write_text(json.dumps(network))
    digests = {f"{kind}_sha256": digest((folder / f"m.{kind}").read_bytes()) for kind in ("onnx", "rknn")}
    (folder / "m.rknn.json").write_text(Recipe(chip=chip, precision="int8", **digests).model_dump_json())
    return folder / "m.rknn"
