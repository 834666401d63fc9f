"""Makes the bundled dod-n-int8 from dod-n. Run it whenever dod-n changes.

    python tools/bundle_int8.py DATA

Its weights keep within 64, so that it is exact and quick on x86 with or without VNNI.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from flowdet.model.files import WEIGHTS


def main(data: str) -> None:
    pairs = ["--rgb", f"{data}/street/rgb/train", "--ir", f"{data}/street/ir/train"]
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "dod-n-int8.onnx")
        command = ["model", "quantize", "dod-n", *pairs, "--frames", "64", "--reduce-range", "-o", made]
        subprocess.run([sys.executable, "-m", "flowdet", *command], check=True)
        shutil.copy(made, WEIGHTS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
