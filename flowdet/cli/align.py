"""`flowdet align`: pairs as the reader reads them, to a rig file and a picture to check it by."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowdet.cli.model.options import printing_notes
from flowdet.cli.output_files import Overwrite, check_output, save
from flowdet.errors import BadFrame, FlowdetError

if TYPE_CHECKING:
    from flowdet.graph.plan import Plan
    from flowdet.media.alignment.estimate import Estimate, Pair

_PAIRS = 24
_MOST_SIZES = 3
_AS_TAKEN = {"paths": {"rgb": "${rgb}", "ir": "${ir}"}, "align": False}
_GRAPH = {"params": {"rgb": None, "ir": None}, "nodes": {"read": {"type": "reader", "options": _AS_TAKEN}}}


def align(
    rgb: Annotated[
        str, typer.Option(metavar="PATH", help="Colour pictures, a video or a camera, as for rgb=.")
    ],
    ir: Annotated[str, typer.Option(metavar="PATH", help="Their thermal partners.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SETTING]...", help="The reader's options, such as read.offset_ms=-120."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="RIG.yaml", help="The rig file.")] = Path(
        "rig.yaml"
    ),
    frames: Annotated[
        int, typer.Option(min=1, metavar="N", help="Of video, choose the pairs from the first N frames.")
    ] = 600,
    overwrite: Overwrite = False,
) -> None:
    """Find how a colour and a thermal camera line up, from ordinary pairs."""
    import cv2

    from flowdet.media.alignment.rig_file import Calibration, rig_text
    from flowdet.workshop.alignment_preview import preview

    if output.suffix.lower() not in (".yaml", ".yml") or output.is_dir():
        raise FlowdetError(f"{output} cannot be the rig file. Give -o a file's name that ends in .yaml.")
    picture = output.with_suffix(".preview.png")
    for path in (output, picture):
        check_output(path, overwrite)
    with printing_notes():
        estimates = _estimates(_sampled_pairs(rgb, ir, settings or (), frames))

    calibrations = [
        (Calibration(one.homography.tolist(), *one.pairs[0].sizes), one.confidence, len(one.pairs))
        for one in estimates
    ]
    save(picture, cv2.imencode(".png", preview(estimates[0]))[1].tobytes())
    save(output, rig_text(calibrations).encode())
    for one in estimates:
        print(_summary(one))
    print(f"Wrote {output} and {picture}. Look at the picture, then run with read.homography={output}")


def _summary(found: "Estimate") -> str:
    from flowdet.media.alignment.edges import resizing
    from flowdet.media.alignment.rig_file import in_words

    colour, thermal = found.pairs[0].sizes
    pairs = f"{len(found.pairs)} pair{'s' * (len(found.pairs) > 1)}"
    text = f"Aligned {in_words(colour, thermal)} from {pairs}, with confidence {found.confidence:.2f}."
    if (found.homography == resizing(thermal, colour)).all():
        return f"{text} They line up already, so the matrix leaves them as they lie."
    if found.objects:
        return f"{text} The matrix is refined on {found.objects} objects that both cameras see."
    return f"{text} Both cameras see too few people or cars, so the matrix follows the whole scene."


def _estimates(pairs: "Sequence[Pair]") -> "list[Estimate]":
    """One for each size of the pictures, the commonest first. Only that one has to succeed."""
    from flowdet.media.alignment.estimate import Undetermined, by_size, estimate
    from flowdet.media.alignment.objects import refined_on_objects
    from flowdet.media.alignment.rig_file import in_words
    from flowdet.node import note
    from flowdet.workshop.alignment_detector import ThermalDetector

    groups = by_size(pairs)
    if len(groups) > _MOST_SIZES:
        raise FlowdetError(
            f"Cannot align: {len(pairs)} pairs have {len(groups)} different sizes, so they are not as one"
            " fixed rig took them. Give one rig's pictures, uncropped, or a single pair."
        )
    estimates: list[Estimate] = []
    for group in groups:
        try:
            estimates.append(estimate(group))
        except Undetermined as reason:
            if not estimates:
                raise FlowdetError(
                    f"Cannot align: {reason}. Nothing was written. Give pairs that were taken together, in"
                    " good light, of scenes with detail all over."
                ) from None
            note(f"The rig file leaves out the {in_words(*group[0].sizes)}: {reason}.")
    detector = ThermalDetector()
    return [refined_on_objects(one, detector) for one in estimates]


def _sampled_pairs(rgb: str, ir: str, settings: Sequence[str], frames: int) -> "list[Pair]":
    from flowdet.graph.load import load_plan
    from flowdet.media.alignment.edges import Pyramid
    from flowdet.media.alignment.estimate import FINEST_SIDE, Pair
    from flowdet.media.image.pixels import to_bytes
    from flowdet.node import note

    plan = load_plan(_GRAPH, settings, {"rgb": rgb, "ir": ir})
    options = plan.nodes["read"].options
    if changing := [name for name in ("align", "homography", "reduce_to") if options.get(name)]:
        raise FlowdetError(f"align needs the pictures as they were taken. Leave out read.{changing[0]}.")
    for text in plan.notes:
        note(text)
    pairs = []
    for outputs in _evenly_spread(plan, frames):
        if isinstance(outputs, BadFrame):
            note(f"A pair is left out: {outputs}")
        else:
            pairs.append(Pair(*(Pyramid(to_bytes(outputs[port]), FINEST_SIDE) for port in ("rgb", "ir"))))
    if not pairs:
        raise FlowdetError("Cannot align: no pair could be read. Check --rgb and --ir.")
    return pairs


def _evenly_spread(plan: "Plan", frames: int) -> Iterator[Any]:
    """The reader's outputs, or a BadFrame, for at most _PAIRS of its frames."""
    from flowdet.node import Frame, note
    from flowdet.node.caller import NodeCaller
    from flowdet.workshop.comparing.samples import evenly_spaced

    node = plan.nodes["read"]
    with contextlib.closing(NodeCaller(node.build(), node.outputs, ())) as reader:
        if (listing := plan.listings.get("read")) is not None:
            for index in evenly_spaced(len(listing), _PAIRS):
                try:
                    yield reader.load(Frame(), listing[index].item)
                except BadFrame as failure:
                    yield failure
            return
        length = plan.lengths["read"]
        if not length or length > frames:  # a camera takes a while, and a clip may begin in the dark
            note(f"Choosing pairs from the first {frames} frames. --frames changes that.")
        wanted = evenly_spaced(min(length or frames, frames), _PAIRS)
        pulled = (reader.pull(Frame()) for _ in itertools.count())
        stream = itertools.takewhile(
            lambda outputs: not isinstance(outputs, StopIteration), filter(None, pulled)
        )
        yield from itertools.compress(stream, (index in wanted for index in range(wanted[-1] + 1)))
