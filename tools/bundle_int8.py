"""Makes a bundled network's int8 form. Run it whenever the float weights change.

    python tools/bundle_int8.py DATA dod-t

Its weights keep within 64, so that it is exact and quick on x86 with or without VNNI.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from flowdet.model.files import WEIGHTS


def main(data: str, network: str) -> None:
    pairs = ["--rgb", f"{data}/street/rgb/train", "--ir", f"{data}/street/ir/train"]
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, f"{network}-int8.onnx")
        command = ["model", "quantize", network, *pairs, "--frames", "64", "--reduce-range", "-o", made]
        subprocess.run([sys.executable, "-m", "flowdet", *command], check=True)
        shutil.copy(made, WEIGHTS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
