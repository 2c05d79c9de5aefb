"""The definitions, in plain torch. They run on any device and export to ONNX."""
