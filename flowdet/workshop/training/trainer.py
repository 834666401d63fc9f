"""The training loop: checkpoints, resume, validation, and the export at the end.

What is exported is the running average of the weights at the last step. Validation only reports:
it picks no checkpoint, so its score stays a fair estimate.
"""

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from flowdet.errors import FlowdetError
from flowdet.files import writing
from flowdet.workshop.training import checkpoint
from flowdet.workshop.training.batches import Batches
from flowdet.workshop.training.dataset import LabelledSet
from flowdet.workshop.training.export import export
from flowdet.workshop.training.learner import Learner, as_input, choose_device
from flowdet.workshop.training.network import Dod
from flowdet.workshop.training.pretrained import adopt, load_folded
from flowdet.workshop.training.samples import Sample
from flowdet.workshop.training.settings import Architecture, Settings
from flowdet.workshop.training.validation import validate

CHECKPOINT, MODEL, LOG = "checkpoint.pt", "model.onnx", "log.jsonl"
CHECKPOINT_SECONDS = 60
VALIDATIONS = 5
VALIDATION_GAP_SECONDS = 30


@dataclass(frozen=True)
class TrainingProgress:
    step: int
    seconds: float
    spent: float
    loss: float
    """Smoothed over about twenty steps."""
    scores: dict[str, Any] | None = None
    """After a validation."""


class Trainer:
    """Iterate over `run()`. To stop early, leave the loop and call `save()`."""

    def __init__(
        self,
        samples: Sequence[Sample],
        architecture: Architecture,
        settings: Settings,
        out: Path,
        *,
        start: Path | None = None,
        resume: bool = False,
        device: str = "auto",
    ) -> None:
        self.architecture, self.settings, self.out = architecture, settings, out
        self.progress = TrainingProgress(0, 0.0, 0.0, 0.0)
        self._batches = Batches(samples, len(architecture.names), settings.image_size, settings.seed)
        if not resume and any((out / name).exists() for name in (CHECKPOINT, MODEL)):
            raise FlowdetError(f"{out}: holds an earlier run. Continue it with --resume, or change --out.")
        if not resume and (out / LOG).is_file() and (out / LOG).stat().st_size:
            raise FlowdetError(f"{out}: already holds {LOG}. Change --out.")
        torch.manual_seed(settings.seed)
        network = Dod(architecture)
        if start and not resume:
            self._start_from(start, network)
        self._learner = Learner(network, choose_device(device))
        if resume:
            self._resume()
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
            (out / LOG).touch()

    @property
    def device(self) -> torch.device:
        return self._learner.device

    def run(self, held_out: LabelledSet | None = None) -> Iterator[TrainingProgress]:
        """Yields after every step. The last one comes when the model is exported."""
        began = time.monotonic() - self.progress.seconds
        saved = validated = self.progress
        while self.progress.spent < 1:
            loss = self._step()
            step, seconds = self.progress.step + 1, time.monotonic() - began
            loss = self.progress.loss + (loss - self.progress.loss) / min(step, 20)
            self.progress = TrainingProgress(step, seconds, self.settings.spent(step, seconds), loss)
            if self.progress.spent >= 1:
                break
            if held_out and _is_due(validated, self.progress):
                validated = self._validate(held_out)
            if self.progress.scores or seconds - saved.seconds >= CHECKPOINT_SECONDS:
                saved = self.save()
            yield self.progress
        export(self._learner.average, self.out / MODEL, self.settings.image_size)
        if held_out:
            self._validate(held_out)
        self.save()
        yield self.progress

    def save(self) -> TrainingProgress:
        state = {"architecture": asdict(self.architecture), "settings": asdict(self.settings)}
        learnt = {"learner": self._learner.state()}
        checkpoint.save(state | asdict(self.progress) | learnt, self.out / CHECKPOINT)
        with writing(self.out), (self.out / LOG).open("a") as log:
            print(json.dumps({"version": 1, **asdict(self.progress)}), file=log)
        return self.progress

    def _step(self) -> float:
        step, spent = self.progress.step, self.progress.spent
        count, side = self.settings.shape_at(spent)
        # Seams and crop edges teach that part of an object is a whole one; the wide steps undo that.
        batch = self._batches.draw(step, count, side, splice=side == self.settings.crop)
        loss = self._learner.learn(batch, step, self.settings.rate_at(step, spent))
        if not math.isfinite(loss):
            raise FlowdetError(f"step {step + 1}: the loss is {loss}. Train again with a lower --rate.")
        return loss

    def _validate(self, held_out: LabelledSet) -> TrainingProgress:
        scores = validate(held_out, self.settings.image_size, checkpoint.heads_of(self._learner.average))
        self.progress = replace(self.progress, scores=scores)
        return self.progress

    def _start_from(self, path: Path, network: Dod) -> None:
        source = load_folded(path)
        size, fusion = source.architecture.size, source.architecture.fusion
        if (size, fusion) != (self.architecture.size, self.architecture.fusion):
            raise FlowdetError(f"{path}: is another network. Give --size {size} --fusion {fusion}.")
        batch = self._batches.draw(0, self.settings.batch, self.settings.crop)
        cpu = torch.device("cpu")
        rgb, ir = as_input(batch.rgb[batch.rows[0]], cpu), as_input(batch.ir[batch.rows[1]], cpu)
        adopt(network, source, rgb, ir)

    def _resume(self) -> None:
        path = self.out / CHECKPOINT
        state = checkpoint.load(path)
        was = state["architecture"] | state["settings"]
        for key, value in (asdict(self.architecture) | asdict(self.settings)).items():
            if key not in ("steps", "minutes") and was[key] != value:
                raise FlowdetError(
                    f"{path}: was trained with {key.replace('_', '-')} {was[key]}, not {value}. Repeat the "
                    "first command with --resume; only --steps and --minutes may change."
                )
        self._learner.restore(state["learner"])
        step, seconds = state["step"], state["seconds"]
        self.progress = TrainingProgress(step, seconds, self.settings.spent(step, seconds), state["loss"])


def _is_due(last: TrainingProgress, now: TrainingProgress) -> bool:
    passed_a_mark = int(now.spent * VALIDATIONS) > int(last.spent * VALIDATIONS)
    return passed_a_mark and now.seconds - last.seconds >= VALIDATION_GAP_SECONDS
