"""Starting from trained weights: a checkpoint, or an export such as the bundled dod-n.

An export has its BatchNorms folded away, and training needs them back. Each is rebuilt from what
its convolution gives on the new data, such that the network computes exactly what the export does.
"""

import ast
from pathlib import Path

import torch
from torch import Tensor, nn

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.files import find
from flowdet.workshop.training.checkpoint import load_network
from flowdet.workshop.training.export import FORMAT
from flowdet.workshop.training.network import ConvBlock, Dod
from flowdet.workshop.training.settings import Architecture


def load_folded(path: Path) -> Dod:
    """The inference network in a checkpoint, or in an export of flowdet's."""
    if path.suffix.lower() != ".onnx":
        return load_network(path).folded()
    advice = "Start from dod-t, dod-n, or a model.onnx or checkpoint.pt that `flowdet model train` wrote."
    model = find(path).load()
    facts = proto.metadata(model)
    if facts.get("flowdet_format") != str(FORMAT) or not {"names", "size", "fusion"} <= facts.keys():
        raise FlowdetError(f"{path}: not a DOD export of format {FORMAT}. {advice}")
    names, size, fusion = (ast.literal_eval(facts[key]) for key in ("names", "size", "fusion"))
    network = Dod(Architecture(tuple(names), size, fusion)).folded()
    stored = proto.constants(model)
    wanted = network.state_dict()
    if not wanted.keys() <= stored.keys():
        raise FlowdetError(f"{path}: its float weights are gone, as after quantising. {advice}")
    network.load_state_dict({key: torch.tensor(proto.array(stored[key])) for key in wanted})
    return network


@torch.no_grad()
def adopt(network: Dod, source: Dod, rgb: Tensor, ir: Tensor) -> None:
    """Give `network` the weights of the folded `source`, with norms fitted to these images.

    Classes match by name; a new class starts afresh, and one that is not asked for is dropped.
    """
    weights = source.state_dict()
    for key, value in network.state_dict().items():
        if key in weights and not key.startswith("heads"):
            value.copy_(weights[key])
    _adopt_heads(network, source)

    biases = {
        block.norm: weights[f"{name}.conv.bias"]
        for name, block in network.named_modules()
        if isinstance(block, ConvBlock)
    }

    def fit(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        assert isinstance(norm, nn.BatchNorm2d)
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        fitted = {"weight": (variance + norm.eps).sqrt(), "bias": mean + biases[norm]}
        norm.load_state_dict(norm.state_dict() | fitted | {"running_mean": mean, "running_var": variance})

    hooks = [norm.register_forward_pre_hook(fit) for norm in biases]
    network.eval()(rgb, ir)
    network.train()
    for hook in hooks:
        hook.remove()


def _adopt_heads(network: Dod, source: Dod) -> None:
    known = [name.casefold() for name in source.architecture.names]
    fields = {field: field for field in range(5)}
    for index, name in enumerate(network.architecture.names):
        if name.casefold() in known:
            fields[5 + index] = 5 + known.index(name.casefold())
    for new, old in zip(network.heads.parameters(), source.heads.parameters(), strict=True):
        by_anchor = (3, -1, *new.shape[1:])
        new.view(by_anchor)[:, list(fields)] = old.view(by_anchor)[:, list(fields.values())]
