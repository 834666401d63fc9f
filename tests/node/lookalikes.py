"""A user's file with two look-alikes of each built-in: `SubclassedNms`, `WrappedNms` and so on."""

import functools

import flowdet
import flowdet.nodes
from flowdet.node.options import REQUIRED, options_of

_SET_BY_THE_ENGINE = ("out_dir", "node_name", "threads", "source_name", "replica")
_OPTIONAL_METHODS = ("process_batch", "snapshot", "restore", "on_source_end")


def wrapper_of(built_in):
    """Has the built-in's options, and passes on the public contract and nothing else."""
    base = flowdet.Source if issubclass(built_in, flowdet.Source) else flowdet.Node
    options = options_of(built_in)

    @functools.cache
    def inner(self):
        return built_in(**{name: getattr(self, name) for name in options})

    def passed_on(self, name):
        for fact in _SET_BY_THE_ENGINE:
            setattr(inner(self), fact, getattr(self, fact))
        return getattr(inner(self), name)

    contract = [name for name in dir(base) if name[0] != "_" and name not in _SET_BY_THE_ENGINE]
    contract += [name for name in _OPTIONAL_METHODS if hasattr(built_in, name)]
    members = {name: property(functools.partial(passed_on, name=name)) for name in contract}
    members |= {name: option.default for name, option in options.items() if option.default is not REQUIRED}
    members["__annotations__"] = {name: option.annotation for name, option in options.items()}
    return type(f"Wrapped{built_in.__name__}", (base,), members | {"__module__": __name__})


for _name in flowdet.nodes.__all__:
    _built_in = getattr(flowdet.nodes, _name)
    globals()[f"Subclassed{_name}"] = type(f"Subclassed{_name}", (_built_in,), {})
    globals()[f"Wrapped{_name}"] = wrapper_of(_built_in)
