"""Post-training quantisation to standard QDQ ONNX: int8, int16, or a mix chosen layer by layer."""
