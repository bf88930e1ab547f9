// What tells one plugin from another. Plugin and Creator, in plugin.h, turn an Operator into TensorRT's interfaces.
#pragma once

#include <NvInferRuntime.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "polyfix_kernels.h"

#if NV_TENSORRT_MAJOR > 1 && NV_TENSORRT_MAJOR < 10  // TensorRT-RTX counts from 1
#error "IPluginV3 needs the headers of TensorRT 10.0 or newer"
#endif

namespace polyfix::adapter {

using nvinfer1::DataType;
using Types = std::vector<DataType>;
using Shapes = std::vector<nvinfer1::DimsExprs>;
using Tensors = std::vector<polyfix_tensor>;
using Values = std::vector<int32_t>;  // of an operator's attributes, in their order

inline void require(bool condition, const std::string& message) {
    if (!condition) throw std::runtime_error(message);
}

struct Attribute {
    const char* name;
    std::optional<int32_t> fallback;        // without one, the attribute is required
    std::vector<std::string> choices = {};  // a string attribute is stored as its position in this list
};

struct ShapeQuery {
    Shapes inputs;
    Shapes shape_inputs;  // the values, not the shapes, of the inputs that TensorRT evaluates as shapes
    nvinfer1::IExprBuilder& builder;
};

struct Invocation {
    Tensors inputs;
    Tensors outputs;
    polyfix_context context;

    template <class T>
    const T* input(size_t i) const {
        return i < inputs.size() ? static_cast<const T*>(inputs[i].data) : nullptr;
    }

    template <class T>
    T* output(size_t i) const {
        return static_cast<T*>(const_cast<void*>(outputs[i].data));
    }
};

struct Operator {
    const char* name;
    std::vector<Attribute> attributes;
    int32_t fewest_inputs, most_inputs;

    // The types that an input may have, given the type of input 0.
    Types (*input_types)(int32_t input, DataType first) = nullptr;
    Types (*output_types)(DataType first) = nullptr;
    Shapes (*output_shapes)(const ShapeQuery&, const Values&) = nullptr;
    size_t (*workspace)(const Tensors& inputs, const Values&) = nullptr;
    const char* (*run)(const Invocation&, const Values&) = nullptr;
};

const std::vector<Operator>& operators();

}  // namespace polyfix::adapter
