"""A user's file: backends that write down what they are given, in given.jsonl."""

import json

from flowdet.model.backends.onnxruntime import OnnxRuntime


def _write(**facts):
    with open("given.jsonl", "a") as log:
        print(json.dumps(facts), file=log)


class Plain:
    def __init__(self, model, *, threads, provider, settings):
        self.runtime = OnnxRuntime(model)
        _write(settings=settings, declared=self.runtime.session.get_inputs()[0].shape)

    def run(self, inputs, outputs=None):
        _write(dtype=inputs[0].dtype.name, shape=inputs[0].shape)
        return self.runtime.run(inputs, outputs)


class Nhwc(Plain):
    input_layout = "nhwc"


class FixedNchw(Plain):
    input_layout = "nchw"
    fixed_shapes = True


class Misspelt(Plain):
    input_layout = "nwhc"


class Broken:
    def __init__(self, model, **_):
        raise OSError("no driver")
