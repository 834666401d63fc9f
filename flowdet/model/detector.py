"""A detector by name: its facts and its adapted form, each worked out once and then read from the cache."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from flowdet.model.backends import Backend
from flowdet.model.backends.batching import BatchRunner, OneByOne
from flowdet.model.backends.cpu import is_cpu
from flowdet.model.backends.loading import explained
from flowdet.model.backends.nvidia import is_tensorrt
from flowdet.model.cache import cached
from flowdet.model.facts import Facts
from flowdet.model.families.registry import BUILT_IN, cache_tag
from flowdet.model.files import ModelFile, find

if TYPE_CHECKING:
    from flowdet.model.proto import Model


@dataclass(frozen=True)
class Detector:
    file: ModelFile
    facts: Facts

    def load(self) -> "Model":
        """The model as it was exported, but with pictures as its only inputs."""
        return _load(self.file)

    def adapted(
        self, backend: str = "onnxruntime", provider: str = "cpu", *, unsigned: bool = False
    ) -> bytes:
        """The ONNX model that takes packed tensors and gives the heads that `facts` describes."""
        if is_tensorrt(provider):
            return cached(f"{self.file.key}-{cache_tag(self.facts.family)}-tensorrt", self._for_tensorrt)
        keep_half = self.facts.precision == "float16" and not is_cpu(provider)  # a CPU has no quick float16
        how = {"keep_half": keep_half, "fold": self._folds(backend, provider), "unsigned": unsigned}

        def make() -> bytes:
            from flowdet.model.prepare.surgery import adapt

            with explained(self.file.name):
                return adapt(self.load(), self.facts, **how).SerializeToString()

        flags = "".join(f"{flag:d}" for flag in how.values())
        return cached(f"{self.file.key}-{cache_tag(self.facts.family)}-{flags}-adapted", make)

    def _for_tensorrt(self) -> bytes:
        from flowdet.model.prepare.surgery import adapt, with_opset
        from flowdet.model.prepare.symmetric import make_symmetric

        facts = replace(self.facts, decoder=replace(self.facts.decoder, scales=()))  # for float heads
        with explained(facts.name):
            model = with_opset(self.load(), 11, facts.name)
            model = adapt(model, facts, keep_half=facts.precision == "float16")
            make_symmetric(model, facts.name)
            return model.SerializeToString()

    def prefers_unsigned(self, backend: str, provider: str) -> bool:
        """Whether to flip the packed tensors' sign bits first, which is slow inside onnxruntime."""
        return self._folds(backend, provider) and not self.facts.packed

    def _folds(self, backend: str, provider: str) -> bool:
        return self.facts.precision in ("int8", "mixed") and is_cpu(provider) and backend == "onnxruntime"

    def runner(self, backend: Backend) -> BatchRunner | OneByOne:
        """Takes any number of packed pictures through a backend that has loaded the adapted model."""
        if self.facts.one_by_one:
            return OneByOne(backend, self.facts.batch, unbatched=self.facts.unbatched)
        return BatchRunner(backend, self.facts.batch)


def open_detector(model: str | Path, family: str | None = None) -> Detector:
    return _open(find(model), family)


@lru_cache(maxsize=32)
def _open(file: ModelFile, family: str | None) -> Detector:
    def make() -> bytes:
        from flowdet.model.recognition.recognise import recognise

        with explained(file.name):
            return recognise(_load(file), file.name, family).to_bytes()

    stored = cached(f"{file.key}-{cache_tag(family) if family else 'any'}-facts", make)
    if not family and (found := json.loads(stored)["family"]) not in BUILT_IN:
        return _open(file, found)  # an installed family may have changed since
    return Detector(file, Facts.from_bytes(stored, file.name))


def _load(file: ModelFile) -> "Model":
    from flowdet.model.recognition.inputs import fill_side_inputs

    model = file.load()
    fill_side_inputs(model)
    return model
