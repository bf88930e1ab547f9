"""What TensorRT (`trt`) and TensorRT-RTX (`rtx`) refuse or misread, by version.

The entries for TensorRT-RTX 1.7 are tested against it. The others are read from NVIDIA's parsers and release notes.
"""

from polyfix.targets.tensorrt.limits import layers, structure, tensors, types

TABLE = [*structure.TABLE, *layers.TABLE, *tensors.TABLE, *types.TABLE]
