"""From a float detector and some frames to a quantised model, with a row of figures for each layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends import Arrays
from flowdet.model.detector import Detector
from flowdet.model.proto import Model
from flowdet.model.recognition.inputs import as_inputs
from flowdet.workshop.comparing.samples import PackedSample, evenly_spaced
from flowdet.workshop.quantising import mixing
from flowdet.workshop.quantising.calibration import Method, calibrate
from flowdet.workshop.quantising.network import Network
from flowdet.workshop.quantising.qdq import QdqWriter

Precision = Literal["int8", "int16", "mixed"]
Progress = Callable[[Sequence[int], str], Iterable[int]]  # like rich.progress.track

_TABLE_FRAMES = 16


@dataclass(frozen=True)
class Recipe:
    precision: Precision = "int8"
    method: Method = "percentile"
    percentile: float = 99.9999
    per_channel: bool = True
    reduce_range: bool = False
    rule: mixing.Rule = "effect"
    budget: float = 0.1
    trial_frames: int = 8


class LayerRow(NamedTuple):
    layer: str
    multiply_adds: int
    cosine: float
    mse: float
    loss: float
    effect: float | None
    bits: int


def int16_share(rows: Sequence[LayerRow]) -> float:
    return sum(row.multiply_adds for row in rows if row.bits == 16) / sum(row.multiply_adds for row in rows)


def quantise(
    detector: Detector,
    samples: Sequence[PackedSample],
    recipe: Recipe,
    *,
    threads: int = 1,
    progress: Progress = lambda steps, _: steps,
) -> tuple[Model, list[LayerRow]]:
    """`samples` may load each frame as it is asked for: few are ever held at once."""
    facts = detector.facts

    def frames(title: str, most: int | None = None) -> Iterator[Arrays]:
        for number in progress(evenly_spaced(len(samples), most), title):
            yield from (as_inputs(facts, facts.feed, pictures) for pictures in samples[number].pictures())

    first = next((pictures for sample in samples for pictures in sample.pictures()), None)
    if first is None:
        raise FlowdetError("None of the frames could be read, so there is nothing to calibrate on.")
    example = as_inputs(facts, facts.feed, first)
    network = Network(detector, example, opset=13 if recipe.precision == "int8" else 21)
    statistics = calibrate(network, frames, recipe.method, recipe.percentile, threads)
    writer = QdqWriter(network, statistics, recipe.per_channel, recipe.reduce_range)

    numbers, work = range(len(network.layers)), [layer.multiply_adds for layer in network.layers]
    similar = mixing.layer_similarities(
        network, writer.model(), frames("Comparing layers", _TABLE_FRAMES), threads
    )
    losses = mixing.local_losses([one.cosine for one in similar], [one.mse for one in similar])
    effects: list[float] = []
    if recipe.precision != "mixed":
        wide = set(numbers if recipe.precision == "int16" else ())
    elif recipe.rule == "board":
        wide = mixing.by_board_rule(losses)
    else:
        held = list(frames("Loading trial frames", recipe.trial_frames)) or [example]
        # A frame may be many tiles.
        held = [held[number] for number in evenly_spaced(len(held), recipe.trial_frames)]
        trials = mixing.LayerTrials(writer, held, threads)
        effects = [trials.effect(number) for number in progress(numbers, "Trying each layer")]
        wide = mixing.by_effect(effects, work, recipe.budget)

    rows = []
    for n, layer in enumerate(network.layers):
        errors = similar[n].cosine, similar[n].mse, float(losses[n]), effects[n] if effects else None
        rows.append(LayerRow(layer.name, layer.multiply_adds, *errors, 16 if n in wide else 8))
    # Storing the heads in 16 bits costs no multiply-add, so the effect rule does that outside its budget.
    model = writer.model(wide, int16_heads=bool(effects))
    proto.set_metadata(
        model,
        flowdet_quantisation=vars(recipe) | {"frames": len(samples)},
        flowdet_quantised_from=detector.file.key,
    )
    return model, rows
