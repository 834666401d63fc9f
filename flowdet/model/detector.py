"""A detector by name: its facts and its adapted form, each worked out once and then read from the cache."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flowdet.model.backends import explained, is_cpu
from flowdet.model.cache import cached
from flowdet.model.facts import Facts
from flowdet.model.files import ModelFile, find
from flowdet.vision.heads import Family


@dataclass(frozen=True)
class Detector:
    file: ModelFile
    facts: Facts

    def adapted(self, backend: str = "onnxruntime", provider: str = "cpu") -> bytes:
        """The ONNX model that takes packed tensors and gives the heads that `facts` describes."""
        on_cpu = is_cpu(provider)
        keep_half = self.facts.precision == "float16" and not on_cpu  # a CPU has no quick float16
        fold = self.facts.precision in ("int8", "mixed") and on_cpu and backend == "onnxruntime"

        def make() -> bytes:
            from flowdet.model.prepare.surgery import adapt

            with explained(self.file.name):
                return adapt(self.file.load(), self.facts, keep_half=keep_half, fold=fold).SerializeToString()

        return cached(f"{self.file.key}-{self.facts.family}-{keep_half:d}{fold:d}-adapted", make)


def open_detector(model: str | Path, family: Family | None = None) -> Detector:
    return _open(find(model), family)


@lru_cache(maxsize=32)
def _open(file: ModelFile, family: Family | None) -> Detector:
    def make() -> bytes:
        from flowdet.model.recognition.recognise import recognise

        with explained(file.name):
            return recognise(file.load(), file.name, family).to_bytes()

    return Detector(file, Facts.from_bytes(cached(f"{file.key}-{family or 'any'}-facts", make), file.name))
