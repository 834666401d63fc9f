import contextlib
import re
from pathlib import Path
from typing import Annotated, Literal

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


def export(
    model: ModelName,
    target: Annotated[Literal["icraft"], typer.Option(help="The compiler: Icraft, for the 100TAI.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write.")],
    settings: GraphSettings = None,
    rgb: Rgb = None,
    ir: Ir = None,
    precision: Literal["int8", "int16"] = "int8",
    layers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .layers.json of `model quantize`, for a mixed table."),
    ] = None,
    threshold: Annotated[
        float, typer.Option(min=1e-6, max=0.999, help="DetPost's, and so the lowest conf on the board.")
    ] = 0.001,
    frames: MostFrames = 32,
    graph: OwnGraph = None,
    overwrite: Overwrite = False,
) -> None:
    """Write what a board's compiler takes: the cut model, calibration pictures and configuration."""
    import tempfile

    from flowdet.workshop.exporting import cut, icraft
    from flowdet.workshop.graph_inputs import FACTS, GraphFrames, plan_for, stated_detector

    with printing_notes(), tempfile.TemporaryDirectory(prefix="flowdet-export") as draft:
        detector = stated_detector(model, settings or ())
        name = re.sub(r"[^A-Za-z0-9_-]", "_", Path(detector.facts.name).stem)
        exported, similarity = cut.cut(detector)
        files = {f"{name}.onnx": exported.SerializeToString()}
        if layers:
            files[icraft.MIXED] = icraft.mixed_table(exported, layers)

        # The pictures are prepared for the cut model, whose size is fixed and whose facts are stored.
        save(copy := Path(draft, f"{name}.onnx"), files[copy.name])
        written = stated_detector(str(copy), ())
        others = [one for one in settings or () if one.partition("=")[0] not in FACTS]
        plan = plan_for(written, str(copy), graph, {"rgb": rgb, "ir": ir}, others)
        with contextlib.closing(GraphFrames(plan, frames)) as samples:
            files.update(icraft.calibration_files(samples))
        files[icraft.CONFIG] = icraft.compile_config(name, written.facts, int(precision.removeprefix("int")))
        files[icraft.OPERATORS] = icraft.operators_config(written.facts, threshold)
        _write({output / place: data for place, data in files.items()}, detector.file.path, overwrite)

    height, width = written.facts.input_size()
    print(
        f"{copy.name}: raw heads, {width}x{height}, opset {cut.OPSET}. Verified against the original "
        f"on a test picture: cosine similarity {similarity.cosine:.6f}, "
        f"largest difference {similarity.largest:.2g}."
    )
    count = len(files[icraft.LIST].splitlines())
    print(f"{icraft.LIST}: {count} inputs, from {len(samples)} of {samples.available} frames.")
    if layers:
        print(f"{icraft.MIXED}: copy its dtypes into the compiler's own table, which numbers the operators.")
    if len(written.facts.inputs) == 2:
        print("Two inputs need two ImageMake in the PL, and Icraft 3.30 or later.")
    print(f"Wrote {output}. There, run: icraft compile {icraft.CONFIG}")
    print(
        "These files follow Icraft's model zoo. They have never been checked by the compiler or on a board."
    )


def _write(files: dict[Path, bytes], source: Path, overwrite: bool) -> None:
    """Users edit the configuration, and a compiled network belongs to the model beside it."""
    for path, data in files.items():
        check_not_the_model(path, source)
        check_output(path, overwrite, data)
    for path, data in files.items():
        save(path, data)
