"""Loads the plugins into TensorRT-RTX and builds ONNX models. A crash is a possible result, so it is a program.

Usage: build_engine.py LIBRARY WAY[,WAY...] MODEL...
Prints a line of JSON for each model: its outputs' types and shapes, or null if it did not build.
"""

import ctypes
import json
import sys

import tensorrt_rtx as trt

DYNAMIC_SIZES = (1, 5000, 200_000)  # the profile's minimum, optimum and maximum


def build(builder, logger, model):
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(model):
        return None
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        profile.set_shape(tensor.name, *([size if d < 0 else d for d in tensor.shape] for size in DYNAMIC_SIZES))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        return None
    return [[tensor.dtype.name, list(tensor.shape)] for tensor in map(network.get_output, range(network.num_outputs))]


def main(library, ways, *models):
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    loaders = {
        "none": lambda path: None,
        "open": ctypes.CDLL,  # as trtexec --staticPlugins and Polygraphy's --plugins do
        "registry": trt.get_plugin_registry().load_library,
        "builder": builder.get_plugin_registry().load_library,  # as trtexec --dynamicPlugins does
    }
    for way in ways.split(","):
        loaders[way](library)
    for model in models:
        print("result", json.dumps(build(builder, logger, model)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
