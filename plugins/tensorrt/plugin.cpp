// IPluginV3 for any Operator: fields and their serialization, descriptors, and errors.
#include "plugin.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <numeric>

namespace polyfix::adapter {
namespace {

using namespace nvinfer1;

// Stored in every engine. Raise it when an attribute's meaning changes, so that older engines are refused.
constexpr int32_t kSerialVersion = 1;
constexpr const char* kSerialVersionField = "serial_version";

// No exception may reach TensorRT. The message goes to stderr, as a library that is only opened has no logger.
template <class Result, class Action>
Result guarded(const Operator& op, Result on_failure, Action action) noexcept {
    try {
        return action();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "[polyfix] %s: %s\n", op.name, error.what());
        return on_failure;
    }
}

int32_t kernel_type(DataType type) {
    switch (type) {
        case DataType::kFLOAT: return POLYFIX_FLOAT;
        case DataType::kHALF: return POLYFIX_FLOAT16;
        case DataType::kBF16: return POLYFIX_BFLOAT16;
        case DataType::kINT8: return POLYFIX_INT8;
        case DataType::kINT32: return POLYFIX_INT32;
        case DataType::kINT64: return POLYFIX_INT64;
        case DataType::kBOOL: return POLYFIX_BOOL;
        default: return 0;
    }
}

polyfix_tensor describe(DataType type, const Dims& dims, const void* data) {
    polyfix_tensor tensor{data, kernel_type(type), dims.nbDims, {}};
    std::copy_n(dims.d, dims.nbDims, tensor.dims);
    return tensor;
}

template <class T>
bool contains(const std::vector<T>& items, const T& item) {
    return std::find(items.begin(), items.end(), item) != items.end();
}

const PluginField* find_field(const PluginFieldCollection* fields, const char* name) {
    for (int32_t i = 0; fields && i < fields->nbFields; ++i) {
        const PluginField& field = fields->fields[i];
        if (field.name && field.data && std::strcmp(field.name, name) == 0) return &field;
    }
    return nullptr;
}

template <class T>
T read_scalar(const PluginField& field) {
    T value;
    std::memcpy(&value, field.data, sizeof value);
    return value;
}

int32_t read_attribute(const Attribute& attribute, const PluginFieldCollection* fields) {
    const std::string name = attribute.name;
    const PluginField* field = find_field(fields, attribute.name);
    if (!field) {
        require(attribute.fallback.has_value(), name + " is missing");
        return *attribute.fallback;
    }
    if (field->type == PluginFieldType::kCHAR) {
        const char* characters = static_cast<const char*>(field->data);
        const std::string text(characters, strnlen(characters, field->length));
        require(contains(attribute.choices, text), name + " cannot be '" + text + "'");
        return std::find(attribute.choices.begin(), attribute.choices.end(), text) - attribute.choices.begin();
    }
    const bool wide = field->type == PluginFieldType::kINT64;
    require((wide || field->type == PluginFieldType::kINT32) && field->length == 1, name + " must be one integer");
    const int64_t value = wide ? read_scalar<int64_t>(*field) : read_scalar<int32_t>(*field);
    require(value == int32_t(value), name + " must fit 32 bits");
    return int32_t(value);
}

class Plugin final : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
public:
    Plugin(const Operator& op, Values values) : op_(op), values_(std::move(values)) {}

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }

    IPluginV3* clone() noexcept override {
        return guarded<IPluginV3*>(op_, nullptr, [&] { return new Plugin(*this); });
    }

    const char* getPluginName() const noexcept override { return op_.name; }
    const char* getPluginVersion() const noexcept override { return Creator::kVersion; }
    const char* getPluginNamespace() const noexcept override { return Creator::kNamespace; }

    int32_t getNbOutputs() const noexcept override { return int32_t(op_.output_types(DataType::kFLOAT).size()); }

    int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs,
                               int32_t input_count) const noexcept override {
        return guarded(op_, -1, [&] {
            require_input_count(input_count);
            for (int32_t i = 0; i < input_count; ++i) {
                require(contains(op_.input_types(i, inputs[0]), inputs[i]),
                        "input " + std::to_string(i) + " has an unsupported type");
            }
            declared_type_ = inputs[0];
            const Types types = op_.output_types(inputs[0]);
            std::copy(types.begin(), types.end(), outputs);
            return 0;
        });
    }

    int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs* shape_inputs,
                            int32_t shape_input_count, DimsExprs* outputs, int32_t,
                            IExprBuilder& builder) noexcept override {
        return guarded(op_, -1, [&] {
            require_input_count(input_count);
            const ShapeQuery query{Shapes(inputs, inputs + input_count),
                                   Shapes(shape_inputs, shape_inputs + shape_input_count), builder};
            const Shapes shapes = op_.output_shapes(query, values_);
            std::copy(shapes.begin(), shapes.end(), outputs);
            return 0;
        });
    }

    bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t input_count,
                                   int32_t) noexcept override {
        const PluginTensorDesc& tensor = tensors[position].desc;
        const DataType first = tensors[0].desc.type;
        if (tensor.format != TensorFormat::kLINEAR || first != declared_type_.value_or(first)) return false;
        if (position < input_count) return contains(op_.input_types(position, first), tensor.type);
        return tensor.type == op_.output_types(first)[position - input_count];
    }

    // The kernels measure no workspace for a shape that they refuse, which would leave the smaller ones without any.
    int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count, const DynamicPluginTensorDesc*,
                            int32_t) noexcept override {
        return guarded(op_, -1, [&] {
            for (int32_t i = 0; i < input_count; ++i) {
                const Dims& most = inputs[i].max;
                require(std::accumulate(most.d, most.d + most.nbDims, 1.0, std::multiplies<double>()) <= INT32_MAX,
                        "input " + std::to_string(i) + " can reach 2^31 elements; lower the profile's largest shapes");
            }
            return accept_inputs(input_count);
        });
    }

    size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t input_count, const DynamicPluginTensorDesc*,
                            int32_t) const noexcept override {
        Tensors largest;
        for (int32_t i = 0; i < input_count; ++i) {
            largest.push_back(describe(inputs[i].desc.type, inputs[i].max, nullptr));
        }
        return op_.workspace(largest, values_);
    }

    int32_t onShapeChange(const PluginTensorDesc*, int32_t input_count, const PluginTensorDesc*,
                          int32_t) noexcept override {
        return accept_inputs(input_count);
    }

    int32_t enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                    const void* const* inputs, void* const* outputs, void* workspace,
                    cudaStream_t stream) noexcept override {
        return guarded(op_, -1, [&] {
            require_input_count(input_count_);
            Invocation call;
            for (int32_t i = 0; i < input_count_; ++i) {
                call.inputs.push_back(describe(input_descs[i].type, input_descs[i].dims, inputs[i]));
            }
            for (int32_t i = 0; i < getNbOutputs(); ++i) {
                call.outputs.push_back(describe(output_descs[i].type, output_descs[i].dims, outputs[i]));
            }
            // TensorRT does not say how large the workspace is. It was sized for shapes at least this large.
            call.context = {workspace, op_.workspace(call.inputs, values_), stream};
            if (const char* message = op_.run(call, values_)) throw std::runtime_error(message);
            return 0;
        });
    }

    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }

    const PluginFieldCollection* getFieldsToSerialize() noexcept override {
        fields_ = {PluginField(kSerialVersionField, &kSerialVersion, PluginFieldType::kINT32, 1)};
        for (size_t i = 0; i < values_.size(); ++i) {
            fields_.emplace_back(op_.attributes[i].name, &values_[i], PluginFieldType::kINT32, 1);
        }
        collection_ = {int32_t(fields_.size()), fields_.data()};
        return &collection_;
    }

private:
    void require_input_count(int32_t count) const {
        require(count >= op_.fewest_inputs && count <= op_.most_inputs,
                "cannot take " + std::to_string(count) + " inputs");
    }

    // enqueue() is not told how many inputs there are.
    int32_t accept_inputs(int32_t count) {
        input_count_ = count;
        return 0;
    }

    const Operator& op_;
    Values values_;
    int32_t input_count_ = 0;
    // Weak typing may offer a narrower type than the model's, which would change ties, zeros and so the result.
    mutable std::optional<DataType> declared_type_;
    std::vector<PluginField> fields_;
    PluginFieldCollection collection_{};
};

}  // namespace

Creator::Creator(const Operator& op) : op_(op) {
    for (const Attribute& attribute : op.attributes) {
        const auto type = attribute.choices.empty() ? PluginFieldType::kINT32 : PluginFieldType::kCHAR;
        fields_.emplace_back(attribute.name, nullptr, type, 1);
    }
    collection_ = {int32_t(fields_.size()), fields_.data()};
}

IPluginV3* Creator::createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase phase) noexcept {
    return guarded<IPluginV3*>(op_, nullptr, [&] {
        if (phase == TensorRTPhase::kRUNTIME) {
            require(read_attribute({kSerialVersionField, std::nullopt}, fields) == kSerialVersion,
                    "the engine was built with another version of this library; build it again");
        }
        Values values;
        for (const Attribute& attribute : op_.attributes) values.push_back(read_attribute(attribute, fields));
        return new Plugin(op_, std::move(values));
    });
}

}  // namespace polyfix::adapter
