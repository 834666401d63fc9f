"""Type-checks the `icraft` backend against the stubs in the vendor's wheel, which it fetches and discards."""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
WHEEL = ["icraft==3.36.1", "--python-version", "3.8", "--platform", "manylinux2014_aarch64"]
CONFIG = """[mypy]
strict = True
follow_imports = silent
mypy_path = {folder}
[mypy-icraft.*]
ignore_errors = True
"""


def mended(stub: str) -> str:
    """The generated stubs are not valid Python. A type that their generator did not know is `...`."""
    stub = re.sub(r"(?m)^import (xir|xrt)$", r"from icraft import \1", stub)
    stub = re.sub(r"\b(lambda\b|from(?=:))", r"\1_", stub)
    return re.sub(r"(?<=-> )\.\.\.", "typing.Any", stub)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        download = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", *download, *WHEEL], check=True)
        (stubs := Path(folder, "icraft")).mkdir()
        (stubs / "__init__.pyi").touch()
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            for name in ("xir", "xrt", "host_backend", "buyibackend"):
                text = wheel.read(f"icraft/{name}.pyi").decode()
                (stubs / f"{name}.pyi").write_text(mended(text), encoding="utf-8")
        config = Path(folder, "mypy.ini")
        config.write_text(CONFIG.format(folder=folder))
        check = ["mypy", "--config-file", config, "--cache-dir", stubs.with_name("cache")]
        return subprocess.call([sys.executable, "-m", *check, "flowdet/model/backends/icraft.py"], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
