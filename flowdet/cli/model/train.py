"""`flowdet model train`: arguments and printing. The work is in flowdet.workshop.training."""

import importlib.util
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowdet.cli.tables import cell, table
from flowdet.errors import FlowdetError, RunError

if TYPE_CHECKING:
    from flowdet.workshop.training.dataset import LabelledSet
    from flowdet.workshop.training.trainer import Trainer

LINE_SECONDS = 30


def _option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help)


def train(
    context: typer.Context,
    data: Annotated[
        Path | None, typer.Argument(help="A data.yaml with train_rgb, train_ir, val_rgb, val_ir and names.")
    ] = None,
    rgb: Annotated[str | None, _option("Training RGB images: a folder, glob or list file.")] = None,
    ir: Annotated[str | None, _option("Their thermal partners.")] = None,
    labels: Annotated[str | None, _option("Their labels, in any format that `flowdet eval` reads.")] = None,
    val_rgb: Annotated[str | None, _option("RGB images to validate on.")] = None,
    val_ir: Annotated[str | None, _option("Their thermal partners.")] = None,
    val_labels: Annotated[str | None, _option("Their labels.")] = None,
    names: Annotated[str, _option("Classes to learn, with commas between. Default: all.")] = "",
    out: Annotated[Path | None, _option("Default: a new folder under runs/.", "--out", "-o")] = None,
    start: Annotated[str | None, _option("Fine-tune dod-t, a model.onnx or a checkpoint.", "--from")] = None,
    resume: Annotated[bool, _option("Continue the run in --out.", "--resume")] = False,
    size: Annotated[str, _option("t (fast), n, or s (wide). Left out, --from decides.")] = "n",
    fusion: Annotated[str, _option("add (add + conv), or transformer (CFT's block).")] = "add",
    steps: Annotated[int | None, _option("Budget in steps. Default: 10,000 without --minutes.")] = None,
    minutes: Annotated[float | None, _option("Budget in minutes.")] = None,
    batch: Annotated[int, _option("Crops in a step.")] = 16,
    crop: Annotated[int, _option("A crop's side. Keep it above the size of most objects.")] = 256,
    image_size: Annotated[int, _option("The long side of a frame when the model runs.")] = 640,
    rate: Annotated[float | None, _option("Peak learning rate. Default: 0.004; 0.001 with --from.")] = None,
    seed: Annotated[int, _option("With --steps, a seed repeats a run on the same CPU.")] = 0,
    device: Annotated[str, _option("auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Train DOD on your own RGB + thermal pairs and classes, and export it to ONNX."""
    from flowdet.model.files import find
    from flowdet.workshop.training.settings import FINE_TUNING_RATE, Architecture, Settings

    if rate is None:
        rate = FINE_TUNING_RATE if start else Settings.rate
    settings = Settings(steps, minutes, batch, crop, image_size, rate, seed)
    if resume and not out:
        raise FlowdetError("--resume needs --out, the folder of the run to continue.")
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
        raise FlowdetError("Training needs PyTorch and its exporter. Run: pip install torch onnxscript")
    training, held_out = _sets(data, (rgb, ir, labels), (val_rgb, val_ir, val_labels), names)

    from flowdet.workshop.training.pretrained import load_folded
    from flowdet.workshop.training.trainer import Trainer

    if start and (source := context.get_parameter_source("size")) and source.name == "DEFAULT":
        size = load_folded(find(start).path).architecture.size
    architecture = Architecture(training.names, size, fusion)
    out = out or Path("runs", time.strftime("train-%Y%m%d-%H%M%S"))
    weights = find(start).path if start and not resume else None
    trainer = Trainer(
        training.samples, architecture, settings, out, start=weights, resume=resume, device=device
    )
    validating = f"validating on {len(held_out.samples):,}" if held_out else "with no validation pairs"
    typer.echo(
        f"Training DOD-{size} on {len(training.samples):,} pairs ({', '.join(training.names)}), "
        f"{validating}, on {trainer.device}, into {out}",
        err=True,
    )
    try:
        _follow(trainer, held_out)
    except FlowdetError as error:
        raise RunError(str(error)) from error
    _show_result(trainer)


def _sets(
    data: Path | None, training: tuple[str | None, ...], held_out: tuple[str | None, ...], names: str
) -> tuple["LabelledSet", "LabelledSet | None"]:
    from flowdet.media.inputs.data_yaml import YAML_SUFFIXES
    from flowdet.workshop.training.dataset import labelled_set

    if data and (data.suffix.lower() not in YAML_SUFFIXES or not data.is_file()):
        raise FlowdetError(f"{data} is not a data.yaml. Give one, or else --rgb, --ir and --labels.")
    rgb, ir, labels = (place or data for place in training)
    if not (rgb and ir and labels):
        raise FlowdetError("Give a data.yaml, or all of --rgb, --ir and --labels.")
    first = labelled_set(rgb, ir, labels, [name.strip() for name in names.split(",") if name.strip()])
    described = data if data and not all(held_out) and _describes_validation(data) else None
    val_rgb, val_ir, val_labels = (place or described for place in held_out)
    if val_rgb and val_ir and val_labels:
        return first, labelled_set(val_rgb, val_ir, val_labels, first.names, "val")
    if any(held_out):
        raise FlowdetError("Validation needs all of --val-rgb, --val-ir and --val-labels.")
    return first, None


def _describes_validation(data: Path) -> bool:
    from flowdet.media.inputs.data_yaml import DataYaml

    try:
        return bool(DataYaml(data).places("rgb", "val"))
    except FlowdetError as error:
        typer.echo(f"Training without validation: {error}", err=True)
        return False


def _follow(trainer: "Trainer", held_out: "LabelledSet | None") -> None:
    """Runs the trainer under a progress bar, or plain lines when stderr is no terminal."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    columns = bars.BarColumn(), bars.TextColumn("{task.description}")
    printed = None
    with _deferred_signals() as caught, bars.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1)
        for now in trainer.run(held_out):
            left = round(now.seconds * (1 - now.spent) / now.spent)
            line = (
                f"{now.spent:4.0%}  step {now.step:,}  loss {now.loss:.3f}  {left // 60}:{left % 60:02} left"
            )
            bar.update(task, completed=now.spent, description=line)
            if now.scores:
                console.print(f"{line}  mAP50 {now.scores['map50']:.3f}")
            elif not console.is_terminal and (printed is None or now.seconds - printed >= LINE_SECONDS):
                console.print(line)
                printed = now.seconds
            if caught and now.spent < 1:
                trainer.save()
                console.print(f"Saved at step {now.step:,}. To go on, add: --resume --out {trainer.out}")
                raise typer.Exit(128 + caught[0])


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Ctrl-C waits for the step in hand, whose weights are half updated. A second one ends at once."""
    caught: list[int] = []

    def remember(number: int, _frame: Any) -> None:
        caught.append(number)
        signal.signal(number, earlier[number])

    earlier = {int(number): signal.signal(number, remember) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _show_result(trainer: "Trainer") -> None:
    from flowdet.workshop.training.trainer import MODEL

    if scores := trainer.progress.scores:
        typer.echo(f"mAP50 {scores['map50']:.3f}  mAP {scores['map']:.3f}")
        rows = [(name, row["labels"], cell(row["ap50"])) for name, row in scores["classes"].items()]
        typer.echo(table(("class", "labels", "AP50"), rows))
    typer.echo(f"Model: {trainer.out / MODEL}")
