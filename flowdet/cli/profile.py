import json
from pathlib import Path
from typing import Annotated, Any

import typer

from flowdet.cli.arguments import AsJson, Frames, GraphName, Out, Settings
from flowdet.cli.tables import table
from flowdet.errors import GraphError

HOT_SPOTS = 5  # rows of each table; the page has more


def profile(
    graph: GraphName,
    settings: Settings = None,
    out: Out = None,
    frames: Frames = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of an earlier run, to set beside this one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a graph, and say what limits it and what to change.

    With the folder of a run in place of GRAPH, it shows that run again.
    """
    from flowdet.api.executors import open_executor

    with open_executor() as executor:
        from flowdet.cli.running import outputs_text, run_plan
        from flowdet.engine.executors.process import ProcessExecutor
        from flowdet.graph.load import load_plan
        from flowdet.graph.parse.shipped import shipped_graphs
        from flowdet.profiling.tuning.profile_advice import Invocation
        from flowdet.profiling.tuning.profiled_run import Profiling, is_run_folder, read_run

        before = read_run(compare) if compare else None
        if (
            is_run_folder(Path(graph))
            and graph not in shipped_graphs()
            and not Path(f"{graph}.yaml").exists()
        ):
            if settings or out or frames is not None:
                raise GraphError(
                    f"{graph} is a finished run. To run it again, name {Path(graph, 'graph.yaml')}."
                )
            shown = read_run(Path(graph))
            print(json.dumps(shown, indent=2) if as_json else profile_text(shown, before))
            return
        plan, profiling = load_plan(graph, settings or (), frames=frames), Profiling()
        assert isinstance(executor, ProcessExecutor)
        executor.profiles_nodes = True
        running, report = run_plan(plan, executor, out, trace=True, watchers=[profiling])
    result = profiling.write(running, report, before, Invocation(graph, settings or (), frames))
    if as_json:
        print(json.dumps(result, indent=2))
    elif report["frames"]["read"] or not report["error"]:
        print(profile_text(result, before), outputs_text(running.folder.shown), sep="\n")
    raise typer.Exit(running.exit_status)


def profile_text(profile: dict[str, Any], before: dict[str, Any] | None) -> str:
    from flowdet.profiling.report import comparison, outcome, tables

    blocks, lines = [table(*tables.node_table(profile)), tables.map_sentence(profile)], []
    if "warm_up" in profile:  # the report of a plain run has less
        blocks += [
            table(*one) for one in (tables.edge_table(profile), tables.crossing_table(profile)) if one.rows
        ]
        lines.append(tables.warm_up_sentence(profile))
    if before:
        blocks.append(comparison.names_sentence(before, profile))
        blocks += [table(*one) for one in comparison.comparison_tables(before, profile)]
        blocks.append(comparison.prediction_sentence(before, profile))
    limit = profile["nodes"].get(profile["bottleneck"], {})
    if inside := tables.hot_spot_tables(limit, HOT_SPOTS):
        blocks.append(f'Inside "{profile["bottleneck"]}": {tables.samples_sentence(limit)}')
        blocks += [table(*one) for one in inside]
    advice = profile.get("advice", {})
    lines += [
        "{read} frames read: {done} done, {dropped} dropped, {failed} failed.".format(**profile["frames"]),
        tables.rate_sentence(profile),
        *outcome.trouble_sentences(profile),
        profile["verdict"]["text"],
        *profile["leaks"],
        advice.get("text"),
        advice.get("command"),
    ]
    return "\n\n".join(filter(None, [*blocks, "\n".join(filter(None, lines))]))
