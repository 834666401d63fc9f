import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowdet.cli.arguments import AsJson, class_renames
from flowdet.cli.model.options import (
    GraphSettings,
    Ir,
    ModelName,
    MostFrames,
    OwnGraph,
    Rgb,
    printing_notes,
    progress,
)
from flowdet.cli.tables import cell, table

if TYPE_CHECKING:
    from flowdet.workshop.comparing.stages import Finding


def compare(
    model: ModelName,
    settings: GraphSettings = None,
    rgb: Rgb = None,
    ir: Ir = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="As for `flowdet eval`. Without them, only boxes compare."),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="OLD=NEW", help="Rename a class, as for `flowdet eval`."),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The `model train` checkpoint that MODEL came from.")
    ] = None,
    quantized: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL|none", help="Its quantised form. By default an int8 one is made on the spot."
        ),
    ] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="Points of mAP50 that one stage may lose.")] = 1.0,
    frames: MostFrames = 512,
    graph: OwnGraph = None,
    as_json: AsJson = False,
) -> None:
    """Run the same frames through each stage of deployment, and name the first that loses accuracy."""
    from flowdet.workshop.comparing.graph_stages import compare_stages

    with printing_notes():
        findings = compare_stages(
            model,
            {"rgb": rgb, "ir": ir},
            settings or (),
            graph=graph,
            labels=labels,
            mapping=class_renames(mapping or []),
            checkpoint=checkpoint,
            quantised=quantized,
            tolerance=tolerance / 100,
            most=frames,
            progress=progress,
        )
    rows = [_row(finding) for finding in findings]
    first = next((row for row in rows if row["loss"]), None)
    if as_json:
        print(json.dumps({"version": 1, "stages": rows, "first_loss": first and first["stage"]}, indent=1))
        return
    styles = {"cosine": ".6f", "largest": ".2g", "boxes": ".1%", "map50": ".3f", "map": ".3f"}
    cells = [(row["stage"], *(cell(row[key], style) for key, style in styles.items())) for row in rows]
    print(table(("stage", "cosine", "largest difference", "same boxes", "mAP50", "mAP"), cells), end="\n\n")
    print(f"Over {len(findings[0].stage.boxes)} frames, each stage against the one above it.")
    for row in filter(lambda row: row["loss"], rows):
        start = "The first stage that loses accuracy is" if row is first else "So does"
        print(f'{start} "{row["stage"]}": {row["loss"]}. {_ADVICE.get(row["stage"], "")}'.strip())
    if not first:
        print("No stage loses accuracy.")


_ADVICE = {
    "exported": "Is the file this checkpoint's export?",
    "quantised": "Try --precision mixed, or calibrate on more typical pictures.",
    "device": "That is the backend's arithmetic. Calibrate on more typical pictures, or use float16.",
    "PL NMS": "Whole pixels are too coarse for these boxes. Leave NMS on the ARM cores.",
    "whole graph": "Look at the options of its nms node, such as agnostic, and at any node after it.",
}


def _row(finding: "Finding") -> dict[str, Any]:
    similarity, scores = finding.stage.similarity, finding.scores
    return {
        "stage": finding.stage.name,
        "cosine": similarity.cosine if similarity.count else None,
        "largest": similarity.largest if similarity.count else None,
        "boxes": finding.agreement,
        "map50": scores and scores.map50,
        "map": scores and scores.map,
        "loss": finding.loss,
    }
