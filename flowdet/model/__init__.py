"""ONNX detectors: recognising, adapting, running and quantising them, and training DOD."""
