import json
from collections import Counter
from typing import Annotated

import typer

from flowdet.cli.arguments import AsJson
from flowdet.cli.model.options import FactSettings, ModelName, printing_notes
from flowdet.cli.tables import table


def ops(
    model: ModelName,
    settings: FactSettings = None,
    as_exported: Annotated[
        bool, typer.Option("--as-exported", help="Time the file as it is, not as the npu node adapts it.")
    ] = False,
    provider: Annotated[str, typer.Option(help="An onnxruntime execution provider.")] = "cpu",
    threads: Annotated[int, typer.Option(min=1, max=1024)] = 1,
    runs: Annotated[int, typer.Option(min=1, max=200, help="Each time is the median of this many.")] = 10,
    top: Annotated[int, typer.Option(min=0, help="How many of the slowest operators to list.")] = 15,
    as_json: AsJson = False,
) -> None:
    """Time each operator of a model, to find those that are slow or run on the wrong side."""
    from flowdet.model.files import check_not_compiled
    from flowdet.workshop.comparing.operators import time_operators
    from flowdet.workshop.graph_inputs import stated_detector

    check_not_compiled(model)
    with printing_notes():
        detector = stated_detector(model, settings or (), only_facts=True)
        found = time_operators(
            detector, as_exported=as_exported, provider=provider, threads=threads, runs=runs
        )
    if as_json:
        print(json.dumps({"version": 1, "operators": [one._asdict() for one in found]}, indent=1))
        return
    total = sum(one.ms for one in found)

    def timed(ms: float) -> tuple[str, str]:
        return f"{ms:.3f}", f"{ms / (total or 1):.1%}"

    slowest = [(one.name[-60:], one.kind, one.provider, one.shape, *timed(one.ms)) for one in found[:top]]
    print(
        table(("operator", "type", "runs on", "output", "ms", "share"), slowest, text_columns=4), end="\n\n"
    )
    counts = Counter((one.kind, one.provider) for one in found)
    times = {key: sum(one.ms for one in found if (one.kind, one.provider) == key) for key in counts}
    kinds = [(*key, counts[key], *timed(times[key])) for key in sorted(times, key=lambda key: -times[key])]
    print(table(("type", "runs on", "count", "ms", "share"), kinds, text_columns=2), end="\n\n")
    print(f"{len(found)} operators take {total:.1f} ms on {threads} thread(s): medians of {runs} runs.")
