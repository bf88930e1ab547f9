"""The limits of TensorRT and TensorRT-RTX, one module per kind."""
