"""Operators of mmcv, mmdeploy, PyTorch and TensorRT's plugin library, as the standard ones that they stand for.

No runtime on the CPU has them, so these rules also give the form in which the original is run.
"""
