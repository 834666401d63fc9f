import json
from typing import Annotated

import typer

from flowdet.cli.arguments import AsJson, GraphName, Settings
from flowdet.cli.tables import table


def simulate(
    graph: GraphName,
    timings: Annotated[
        list[str],
        typer.Option(
            metavar="FILE",
            help="A table of timings, the folder of a run, or 100tai. A second one overrides the first.",
        ),
    ],
    settings: Settings = None,
    cores: Annotated[
        int | None, typer.Option(min=1, max=4096, metavar="N", help="By default, as in the timings.")
    ] = None,
    frames: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Predict a run of N frames, in place of the steady state."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Predict a graph's rate and latency from timings, without running it."""
    from flowdet.api.log import say
    from flowdet.graph.load import load_plan
    from flowdet.profiling.report import tables
    from flowdet.profiling.simulation.timing_files import timings_for
    from flowdet.profiling.tuning.advice import predict

    plan = load_plan(graph, settings or (), this_machine=False)
    costs, notes = timings_for(plan, timings)
    for note in notes:
        say(note)
    result = predict(
        plan,
        costs,
        cores,
        frames,
        lambda more: load_plan(graph, [*(settings or ()), *more], this_machine=False),
    )
    if as_json:
        print(json.dumps(result | {"notes": notes}, indent=2))
        return
    print(table(*tables.node_table(result)), end="\n\n")
    print(
        f"Simulated: {tables.rate_sentence(result)}",
        result["verdict"]["text"],
        result["advice"]["text"],
        sep="\n",
    )
