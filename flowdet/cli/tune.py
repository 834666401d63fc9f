from pathlib import Path
from typing import Annotated

import typer

from flowdet.cli.arguments import GraphName, Settings
from flowdet.cli.output_files import Overwrite, check_output
from flowdet.cli.tables import table
from flowdet.errors import GraphError, RunError


def tune(
    graph: GraphName,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TUNED.yaml", help="The file to write.")],
    settings: Settings = None,
    latency_ms: Annotated[
        float | None, typer.Option(min=0.001, metavar="MS", help="Keep the p99 latency under this.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0.1, max=3600, metavar="S", help="The length of each trial.")
    ] = 3,
    goal: Annotated[
        str,
        typer.Option(metavar="rate|latency", help="The most frames a second, or the quickest lone frame."),
    ] = "rate",
    overwrite: Overwrite = False,
) -> None:
    """Find the replicas, concurrency, threads, batches, processes and window that run a graph fastest."""
    from flowdet.api.log import say
    from flowdet.graph.load import load_plan
    from flowdet.platform import machine
    from flowdet.profiling.tuning.layouts import describe
    from flowdet.profiling.tuning.rewrite import write_tuned
    from flowdet.profiling.tuning.tuner import UNDISTURBED, Tuner

    if goal not in ("rate", "latency"):
        raise GraphError(f'there is no goal "{goal}". Give --goal rate or --goal latency.')
    lone = goal == "latency"
    settings = list(settings or ())
    if lone:
        settings.append("window=1")
    plan = load_plan(graph, settings)
    tuner = Tuner(plan, latency_ms, seconds, say, lone)
    check_output(output, overwrite)
    for note in plan.notes:
        say(note)
    best = tuner.tune()
    rows = [
        (
            describe(row.layout),
            row.rejection or ("chosen" if row is best else ""),
            f"{row.predicted_fps:.1f}",
            *(f"{value:.1f}" if row.runs else "-" for value in (row.fps, *[row.p50_ms] * lone, row.p99_ms)),
        )
        for row in tuner.rows
    ]
    header = ("layout", "", "predicted/s", "measured/s", *["p50 ms"] * lone, "p99 ms")
    print(table(header, rows, text_columns=2), end="\n\n")
    print(f"{tuner.simulated} layouts were simulated, and {len(rows)} run.")
    if tuner.least_free_share < UNDISTURBED:
        say(
            f"Other programs took up to {1 - tuner.least_free_share:.0%} of the cores during a trial, so "
            "this comparison may mislead. Tune again when the machine is as idle as it will be in use."
        )
    if best is None:
        least = min(row.p99_ms for row in tuner.rows if row.runs and not row.rejection)
        raise RunError(
            f"no layout keeps the p99 latency under {latency_ms:g} ms; the least was {least:.1f} ms. "
            "Raise --latency-ms, or make the nodes quicker. Nothing was written."
        )
    remark = f"for {machine.cores()} cores: {best.fps:.1f} frames/s, p99 latency {best.p99_ms:.1f} ms."
    output.parent.mkdir(parents=True, exist_ok=True)
    if not write_tuned(graph, settings, plan, best.layout, output, remark):
        say(f"{output} is the graph written out in full: its comments and params could not be carried over.")
    if best.layout and lone:
        print(f"{best.p50_ms:.2f} ms a frame, {tuner.gain(best):.2f}x as quick as given. {tuner.checked}")
    elif best.layout:
        print(f"{best.fps:.1f} frames/s, {tuner.gain(best):.2f}x the graph as given. {tuner.checked}")
    else:
        print("Nothing was clearly faster than the graph as given, so its layout is kept.")
    print(f"Wrote {output}")
