"""A user's package, with a node type and a runtime."""

import onnxruntime

import flowdet


class Negate(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True

    def process(self, frame, value):
        return {"value": -value}


class Vendor:
    @staticmethod
    def check(provider):
        if provider != "chip":
            raise flowdet.FlowdetError("Vendor has only a chip")

    def __init__(self, model, *, threads, provider, settings):
        assert (type(model), type(threads), provider, settings) == (bytes, int, "chip", {"clock": 2})
        self.session = onnxruntime.InferenceSession(model)

    def run(self, inputs, outputs=None):
        flowdet.tally("vendor")
        names = [port.name for port in self.session.get_inputs()]
        results = self.session.run(None, dict(zip(names, inputs, strict=True)))
        if outputs is None:
            return results
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        return outputs
