"""The operators that ONNX Runtime's optimizers write, as standard ones. Its CPU kernels define what they compute."""
