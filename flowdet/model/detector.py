"""A detector by name: its facts and its adapted form, each worked out once and then read from the cache."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from flowdet.errors import OptionError
from flowdet.model.backends import LAYOUTS, PACKED, PACKED_PIXELS, Backend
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

    def adapted(self, backend: str = "onnxruntime", provider: str = "cpu", *, layout: str = PACKED) -> bytes:
        """The ONNX model that takes tensors of that layout, and gives the heads that `facts` describes."""
        if self.facts.packed and layout != PACKED:
            raise OptionError(
                "model",
                f"{self.facts.name} takes packed tensors, but this backend takes {layout}. Give the model as "
                "it was before `flowdet model prepare`.",
            )
        if is_tensorrt(provider) and layout == PACKED:
            return self._cached("tensorrt", self._for_tensorrt)
        keep_half = self.facts.precision == "float16" and not is_cpu(provider)  # a CPU has no quick float16
        fold = self._folds(backend, provider)

        def make() -> "Model":
            from flowdet.model.prepare.surgery import adapt

            return adapt(self.load(), self.facts, keep_half=keep_half, fold=fold, layout=layout)

        return self._cached(f"{keep_half:d}{fold:d}{LAYOUTS.index(layout)}-adapted", make)

    def in_float(self) -> "Model":
        """From its own inputs to its heads, in float32, for a compiler that quantises for itself."""
        from flowdet.model import proto
        from flowdet.model.prepare import surgery
        from flowdet.model.prepare.dequantise import dequantise

        model = self.load()
        surgery.widen(model)
        surgery.set_outputs(model, self.facts.decoder.heads)
        proto.tidy(model)
        if not self.facts.precision.startswith("float"):
            dequantise(model, self.facts.name)
        return model

    def _cached(self, form: str, make: Callable[[], "Model"]) -> bytes:
        def serialised() -> bytes:
            with explained(self.file.name):
                return make().SerializeToString()

        return cached(f"{self.file.key}-{cache_tag(self.facts.family)}-{form}", serialised)

    def _for_tensorrt(self) -> "Model":
        from flowdet.model.prepare.surgery import adapt, with_opset
        from flowdet.model.prepare.symmetric import make_symmetric

        facts = replace(self.facts, decoder=replace(self.facts.decoder, scales=()))  # for float heads
        model = adapt(with_opset(self.load(), 11, facts.name), facts, keep_half=facts.precision == "float16")
        make_symmetric(model, facts.name)
        return model

    def quickest_packing(self, backend: str, provider: str) -> str:
        """onnxruntime is slow to flip the sign bits that its int8 kernels for the CPU want unflipped."""
        return PACKED_PIXELS if self._folds(backend, provider) and not self.facts.packed else PACKED

    def _folds(self, backend: str, provider: str) -> bool:
        return self.facts.precision in ("int8", "mixed") and is_cpu(provider) and backend == "onnxruntime"

    def runner(self, backend: Backend, fixed_batch: int | None = None) -> BatchRunner | OneByOne:
        """Takes any number of pictures through a backend that has loaded the adapted model."""
        if self.facts.one_by_one:
            return OneByOne(backend, self.facts.batch, unbatched=self.facts.unbatched)
        return BatchRunner(backend, fixed_batch or self.facts.batch)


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
