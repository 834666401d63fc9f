import contextlib
import json
from typing import Annotated, Literal

import typer

from flowdet.cli.model.options import (
    GraphSettings,
    Ir,
    ModelName,
    MostFrames,
    Output,
    OwnGraph,
    Rgb,
    check_not_the_model,
    printing_notes,
    progress,
)
from flowdet.cli.output_files import Overwrite, check_output, save
from flowdet.cli.tables import cell, table


def quantize(
    model: ModelName,
    output: Output,
    settings: GraphSettings = None,
    rgb: Rgb = None,
    ir: Ir = None,
    precision: Literal["int8", "int16", "mixed"] = "int8",
    calibration: Annotated[
        Literal["minmax", "percentile", "kl"], typer.Option(help="How to choose an 8-bit tensor's range.")
    ] = "percentile",
    percentile: Annotated[
        float, typer.Option(min=50, max=100, help="Of each tensor's magnitudes.")
    ] = 99.9999,
    per_channel: Annotated[
        bool,
        typer.Option("--per-channel/--per-tensor", help="A weight scale for each output channel, or one."),
    ] = True,
    reduce_range: Annotated[
        bool, typer.Option("--reduce-range", help="Keep int8 weights within 64: faster on x86 without VNNI.")
    ] = False,
    rule: Annotated[
        Literal["effect", "board"],
        typer.Option(help="For mixed: by effect on the boxes, or the board team's rule."),
    ] = "effect",
    budget: Annotated[
        float,
        typer.Option(min=0, max=1, help="For --rule effect: the share of multiply-adds that get 16 bits."),
    ] = 0.1,
    frames: MostFrames = 512,
    graph: OwnGraph = None,
    overwrite: Overwrite = False,
) -> None:
    """Quantise a detector to standard QDQ ONNX, calibrated on your pictures."""
    from flowdet.model.files import check_not_compiled
    from flowdet.platform.machine import cores
    from flowdet.workshop.graph_inputs import GraphFrames, plan_for, stated_detector
    from flowdet.workshop.quantising.chart import chart
    from flowdet.workshop.quantising.quantise import Recipe, int16_share, quantise

    recipe = Recipe(precision, calibration, percentile, per_channel, reduce_range, rule, budget)
    check_not_compiled(model)
    with printing_notes():
        detector = stated_detector(model, settings or ())
        check_not_the_model(output, detector.file.path)
        check_output(output, overwrite)
        figures, picture = output.with_suffix(".layers.json"), output.with_suffix(".layers.svg")
        check_output(figures, overwrite)
        check_output(picture, overwrite)
        plan = plan_for(detector, model, graph, {"rgb": rgb, "ir": ir}, settings or ())
        with contextlib.closing(GraphFrames(plan, frames)) as samples:
            quantised, rows = quantise(detector, samples, recipe, threads=cores(), progress=progress)

    save(output, quantised.SerializeToString())
    save(figures, json.dumps({"version": 1, "layers": [row._asdict() for row in rows]}, indent=1).encode())
    save(picture, chart(rows, f"{detector.facts.name}, {precision}").encode())

    header = ("layer", "multiply-adds", "cosine", "MSE", "local loss", "effect", "bits")
    styles = ("", ",", ".5f", ".2e", ".2f", ".1e", "")
    cells = [[*map(cell, row, styles)] for row in rows]
    print(table(header, cells), end="\n\n")
    wide = sum(row.bits == 16 for row in rows)
    print(f"Calibrated by {calibration} on {len(samples)} of {samples.available} frames.")
    print(f"{wide} of {len(rows)} layers have 16 bits, with {int16_share(rows):.1%} of the multiply-adds.")
    if wide:
        print(
            "A CPU simulates 16-bit layers in float: they show an NPU's accuracy, and nothing of its speed."
        )
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB), {figures} and {picture}.")
