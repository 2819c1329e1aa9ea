"""The default backend: our own graph on ONNX Runtime's CPU kernels."""
