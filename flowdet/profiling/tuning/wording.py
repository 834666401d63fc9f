"""What a layout does, in words."""

from collections.abc import Sequence

from flowdet.graph.plan import Plan
from flowdet.profiling.tuning.layouts import Layout

_EFFECTS = {
    "replicas": "runs {name} in {value} processes",
    "concurrency": "lets each replica of {name} have {value} frames in hand",
    "threads": "gives each replica of {name} {value} thread(s)",
    "window": "lets {value} frames be in flight",
}


def in_words(layout: Layout, plan: Plan) -> str:
    """`plan` has the layout already."""
    effects = []
    regrouped = {key.removesuffix(".process") for key in layout if key.endswith(".process")}
    for names in (names for names in plan.processes if regrouped.intersection(names)):
        if len(names) > 1:
            effects.append(
                f"runs {_listed([_quoted(name) for name in names])} in one process, with no signals"
            )
        else:
            effects.append(f"gives {_quoted(names[0])} a process of its own")
    for key, value in layout.items():
        name, _, setting = key.rpartition(".")
        if value == "auto":
            effects.append(f"shares the work of {_quoted(name)} among as many processes as help")
        elif setting in _EFFECTS:
            effects.append(_EFFECTS[setting].format(name=_quoted(name), value=value))
    return f"That {'; it '.join(effects)}."


def _quoted(name: str) -> str:
    return f'"{name}"'


def _listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}"
