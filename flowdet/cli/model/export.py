import contextlib
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from flowdet.cli.model.options import (
    GraphSettings,
    Ir,
    ModelName,
    MostFrames,
    OwnGraph,
    Rgb,
    check_not_the_model,
    printing_notes,
)
from flowdet.cli.output_files import Overwrite, check_output, save
from flowdet.errors import FlowdetError, OptionError

if TYPE_CHECKING:
    from flowdet.model.detector import Detector
    from flowdet.workshop.graph_inputs import GraphFrames

_DETPOST_THRESHOLD = 0.001
_CLOSE_ENOUGH = 0.98  # the cosine similarity below which Rockchip's own tools take a layer for spoilt
_IS_LOW = {
    "int8": "That is low. Measure it with `flowdet model compare`, or export with --precision float16.",
    "float16": "That is low, but a model that sorts its boxes may differ only in their order. Measure it "
    "with `flowdet model compare`.",
}


class _Job(NamedTuple):
    """What the targets share."""

    detector: "Detector"
    name: str  # of the files
    draft: Path  # a folder for files that are not yet known to be right
    output: Path
    overwrite: bool
    frames_for: Callable[[bytes], "contextlib.AbstractContextManager[tuple[Detector, GraphFrames]]"]


def export(
    model: ModelName,
    target: Annotated[
        Literal["icraft", "rknn"], typer.Option(help="The compiler: Icraft for the 100TAI, or Rockchip's.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write.")],
    settings: GraphSettings = None,
    rgb: Rgb = None,
    ir: Ir = None,
    precision: Annotated[
        Literal["int8", "int16", "float16"], typer.Option(help="int16 is for icraft, and float16 for rknn.")
    ] = "int8",
    chip: Annotated[str | None, typer.Option(metavar="NAME", help="rknn: such as rk3588 or rk3566.")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="rknn: the interpreter that has rknn-toolkit2.")
    ] = None,
    layers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="icraft: a .layers.json of `model quantize`, for a mixed table."),
    ] = None,
    threshold: Annotated[
        float,
        typer.Option(min=1e-6, max=0.999, help="icraft: DetPost's, and so the lowest conf on the board."),
    ] = _DETPOST_THRESHOLD,
    frames: MostFrames = 32,
    graph: OwnGraph = None,
    overwrite: Overwrite = False,
) -> None:
    """Compile a model for a Rockchip NPU, or write what the 100TAI's compiler takes."""
    from flowdet.workshop.graph_inputs import FACTS, GraphFrames, plan_for, stated_detector

    only_for: dict[str, dict[str, object]] = {
        "icraft": {
            "--layers": layers,
            "--threshold": threshold != _DETPOST_THRESHOLD,
            "--precision int16": precision == "int16",
        },
        "rknn": {"--chip": chip, "--python": python, "--precision float16": precision == "float16"},
    }
    for other, options in only_for.items():
        for option in (option for option, value in options.items() if value and other != target):
            raise FlowdetError(f"{option} is for --target {other}. Leave it out.")

    @contextlib.contextmanager
    def frames_for(exported: bytes) -> Iterator[tuple["Detector", GraphFrames]]:
        """The pictures are prepared for the cut model, whose size is fixed and whose facts are stored."""
        save(copy := Path(draft, f"{name}.onnx"), exported)
        written = stated_detector(str(copy), ())
        others = [one for one in settings or () if one.partition("=")[0] not in FACTS]
        plan = plan_for(written, str(copy), graph, {"rgb": rgb, "ir": ir}, others)
        with contextlib.closing(GraphFrames(plan, frames)) as samples:
            yield written, samples

    with printing_notes(), tempfile.TemporaryDirectory(prefix="flowdet-export") as draft:
        detector = stated_detector(model, settings or ())
        name = re.sub(r"[^A-Za-z0-9_-]", "_", Path(detector.facts.name).stem)
        job = _Job(detector, name, Path(draft), output, overwrite, frames_for)
        if target == "rknn":
            try:
                _for_rknn(job, chip, python, "int8" if precision == "int8" else "float16")
            except OptionError as error:  # It names an option of the npu node, and here there is none.
                raise FlowdetError(error.message) from None
        else:
            _for_icraft(job, int(precision.removeprefix("int")), layers, threshold)


def _for_icraft(job: _Job, bits: int, layers: Path | None, threshold: float) -> None:
    from flowdet.workshop.exporting import calibration, cut, icraft

    exported, similarity = cut.cut(job.detector)
    model_name = f"{job.name}.onnx"
    files = {model_name: exported.SerializeToString()}
    if layers:
        files[icraft.MIXED] = icraft.mixed_table(exported, layers)
    with job.frames_for(files[model_name]) as (written, samples):
        files.update(icraft.calibration_files(samples))
    files[icraft.CONFIG] = icraft.compile_config(job.name, written.facts, bits)
    files[icraft.OPERATORS] = icraft.operators_config(written.facts, threshold)
    _write(job, files)

    height, width = written.facts.input_size()
    print(
        f"{model_name}: raw heads, {width}x{height}, opset {cut.OPSET}. Verified against the original "
        f"on a test picture: cosine similarity {similarity.cosine:.6f}, "
        f"largest difference {similarity.largest:.2g}."
    )
    _print_calibration(files[calibration.LIST], samples)
    if layers:
        print(f"{icraft.MIXED}: copy its dtypes into the compiler's own table, which numbers the operators.")
    if len(written.facts.inputs) == 2:
        print("Two inputs need two ImageMake in the PL, and Icraft 3.30 or later.")
    print(f"Wrote {job.output}. There, run: icraft compile {icraft.CONFIG}")
    print(
        "These files follow Icraft's model zoo. They have never been checked by the compiler or on a board."
    )


def _for_rknn(job: _Job, chip: str | None, python: str | None, precision: Literal["int8", "float16"]) -> None:
    from flowdet.model.backends import rknn_host
    from flowdet.model.files import RKNN
    from flowdet.workshop.exporting import calibration, rknn

    if not chip:
        raise FlowdetError(
            f"Name the board's chip, as in --chip rk3588. There are {', '.join(rknn_host.CORES)}."
        )
    recipe = rknn_host.Recipe(chip=rknn_host.known_chip(chip), precision=precision)
    rknn_host.check_fits(job.detector.facts)
    rknn.check_toolkit(python)
    model_name, compiled_name = f"{job.name}.onnx", job.name + RKNN
    recipe_name = rknn_host.recipe_file(Path(model_name)).name
    for place in (compiled_name, recipe_name):  # The compiler never gives the same bytes twice.
        check_output(job.output / place, job.overwrite)
    files = {model_name: rknn.float_model(job.detector, precision).SerializeToString()}
    with job.frames_for(files[model_name]) as (written, samples):
        pictures = dict(rknn.calibration_files(samples))
        sample = next(one for frame in samples for one in frame.pictures())
    files |= pictures if precision == "int8" else {}
    _check(job, files)
    for place, data in files.items():
        save(job.draft / place, data)
    similarity = rknn.compile_in(python, written, recipe, sample)
    files[compiled_name] = (job.draft / compiled_name).read_bytes()
    recipe.onnx_sha256 = rknn_host.digest(files[model_name])
    recipe.rknn_sha256 = rknn_host.digest(files[compiled_name])
    files[recipe_name] = recipe.model_dump_json(indent=1).encode() + b"\n"
    _write(job, files)

    height, width = written.facts.input_size()
    print(
        f"{compiled_name}: {precision} for the {recipe.chip}, {width}x{height}, "
        f"{len(files[compiled_name]) / 1e6:.1f} MB. In the simulator, on one of these frames, its heads "
        f"have a cosine similarity of {similarity.cosine:.6f} to the float model's."
    )
    if precision == "int8":
        _print_calibration(files[calibration.LIST], samples)
    if not similarity.cosine >= _CLOSE_ENOUGH:
        print(_IS_LOW[precision])
    settings = [
        f"model={job.output / compiled_name}",
        "npu.backend=rknn",
        *[f"npu.python={python}"] * bool(python),
    ]
    print(f"Wrote {job.output}. Keep its files together, and run:")
    print(f"    flowdet run {written.facts.graph} {shlex.join(settings)}")
    print("It has never run on a board.")


def _print_calibration(listing: bytes, samples: "GraphFrames") -> None:
    from flowdet.workshop.exporting.calibration import LIST

    print(f"{LIST}: {len(listing.splitlines())} inputs, from {len(samples)} of {samples.available} frames.")


def _check(job: _Job, files: dict[str, bytes]) -> None:
    """Users edit the configuration, and a compiled network belongs to the model beside it."""
    for place, data in files.items():
        check_not_the_model(job.output / place, job.detector.file.path)
        check_output(job.output / place, job.overwrite, data)


def _write(job: _Job, files: dict[str, bytes]) -> None:
    _check(job, files)
    for place, data in files.items():
        save(job.output / place, data)
