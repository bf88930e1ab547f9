"""NVIDIA's TensorRT and TensorRT-RTX."""
