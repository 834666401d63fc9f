"""ONNX detectors: recognising, adapting and running them."""
