"""Peak memory of `flowdet model quantize` on 32 and on 320 pairs, for each way of calibrating.

python tools/calibration_memory.py DATA
"""

import os
import subprocess
import sys
import tempfile


def peak_mib(data: str, method: str, pairs: int) -> float:
    pictures = ["--rgb", f"{data}/street/rgb/train", "--ir", f"{data}/street/ir/train"]
    with tempfile.TemporaryDirectory() as folder:
        options = ["--calibration", method, "--frames", str(pairs), "-o", f"{folder}/q.onnx"]
        command = [sys.executable, "-m", "flowdet", "model", "quantize", "dod-n", *pictures, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_maxrss / 1024


def main(data: str) -> None:
    print("| Calibration | 32 pairs, MiB | 320 pairs, MiB |\n|---|---|---|")
    for method in ("minmax", "percentile", "kl"):
        print(
            f"| {method} | {peak_mib(data, method, 32):.0f} | {peak_mib(data, method, 320):.0f} |", flush=True
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
