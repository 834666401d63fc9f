from pathlib import Path
from typing import Annotated, Any

import typer

from flowdet.cli.arguments import ExecutorName, Frames, GraphName, Out, Quiet, Resume, Settings, class_renames
from flowdet.cli.tables import cell, table
from flowdet.errors import FlowdetError, RunError


def evaluate(
    graph: GraphName,
    labels: Annotated[
        Path,
        typer.Option(
            metavar="PATH",
            help="A folder or file of YOLO, VOC, COCO, KITTI, MOT or other labels, or a data.yaml.",
        ),
    ],
    settings: Settings = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="OLD=NEW", help="Rename a class, such as People=person. Repeat, or use commas."
        ),
    ] = None,
    names: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...|FILE", help="The classes that YOLO or MOT labels number, in their order."
        ),
    ] = None,
    out: Out = None,
    frames: Frames = None,
    executor_name: ExecutorName = "process",
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Run a graph with accuracy thresholds, and score it against labels."""
    from flowdet.api.executors import open_executor

    with open_executor(executor_name) as executor:
        from flowdet.cli.running import outputs_text, run_plan
        from flowdet.graph.load import load_plan
        from flowdet.model.names import numbered_names
        from flowdet.workshop.evaluation.scored_run import Evaluation

        evaluation = Evaluation(
            load_plan(graph, settings or (), frames=frames),
            settings or (),
            labels,
            numbered_names([name.strip() for name in names.split(",")]) if names else None,
            class_renames(mapping or []),
        )
        running, report = run_plan(evaluation.plan, executor, out, resume=resume, quiet=quiet)
    if report["status"] == "finished":
        try:
            metrics = evaluation.finish(running.folder.path, report)
        except FlowdetError as error:
            raise RunError(f"{error} With other label options, --resume scores this run again.") from None
        print(_metrics_text(metrics, report))
        if not quiet:
            print(outputs_text(Path(report["folder"])))
    else:
        typer.echo(
            f"flowdet: not scored, as the run is unfinished. Add --resume --out {report['folder']}", err=True
        )
    raise typer.Exit(running.exit_status)


def _metrics_text(metrics: dict[str, Any], report: dict[str, Any]) -> str:
    classes = metrics["classes"]
    totals = {count: sum(row[count] for row in classes.values()) for count in ("labels", "detections")}
    rows = [*classes.items(), ("all", totals | {"ap50": metrics["map50"], "ap": metrics["map"]})]
    cells = [
        (name, row["labels"], row["detections"], cell(row["ap50"]), cell(row["ap"])) for name, row in rows
    ]
    rate = f", at {metrics['fps']:.1f} frames/s" if metrics["fps"] else ""
    thresholds = "; ".join(
        f"{node} " + ", ".join(f"{option} {str(value).lower()}" for option, value in options.items())
        for node, options in metrics["thresholds"].items()
    )
    return "\n".join(
        [
            table(("class", "labels", "detections", "AP50", "AP50-95"), cells),
            "",
            f"mAP50 {cell(metrics['map50'])}, mAP {cell(metrics['map'])} by pycocotools over"
            f" {metrics['frames']} frames ({report['frames']['failed']} failed){rate}.",
            f"Thresholds: {thresholds or 'those of the graph, which has no nms or detpost node'}.",
            *metrics["remarks"],
        ]
    )
