// Each plugin's types and shapes, and its call into the kernels. docs/plugins.md gives the same as ONNX nodes.
#include "operator.h"

namespace polyfix::adapter {
namespace {

using nvinfer1::DimensionOperation;
using nvinfer1::DimsExprs;
using Dim = const nvinfer1::IDimensionExpr*;

constexpr DataType kIndex = DataType::kINT64;
constexpr DataType kSize = DataType::kINT32;

Types floats() { return {DataType::kFLOAT, DataType::kHALF, DataType::kBF16}; }

Types numbers() {
    Types types = floats();
    types.insert(types.end(), {DataType::kINT8, DataType::kINT32, DataType::kINT64});
    return types;
}

Types numbers_and_bool(int32_t, DataType) {
    Types types = numbers();
    types.push_back(DataType::kBOOL);
    return types;
}

DimsExprs shape(std::initializer_list<Dim> dims) {
    DimsExprs result{};
    for (Dim dim : dims) result.d[result.nbDims++] = dim;
    return result;
}

int32_t resolve_axis(int32_t axis, const DimsExprs& dims) {
    require(axis >= -dims.nbDims && axis < dims.nbDims, "axis is out of range");
    return axis < 0 ? axis + dims.nbDims : axis;
}

DimsExprs resized(DimsExprs dims, int32_t axis, Dim length) {
    dims.d[resolve_axis(axis, dims)] = length;
    return dims;
}

Dim volume(const ShapeQuery& query, const DimsExprs& dims) {
    Dim product = query.builder.constant(1);
    for (int32_t d = 0; d < dims.nbDims; ++d) {
        product = query.builder.operation(DimensionOperation::kPROD, *product, *dims.d[d]);
    }
    return product;
}

// A dimension that the plugin reports through its output number `output`.
Dim counted(const ShapeQuery& query, int32_t output, Dim most) {
    Dim typical = query.builder.operation(DimensionOperation::kCEIL_DIV, *most, *query.builder.constant(2));
    return query.builder.declareSizeTensor(output, *typical, *most);
}

// TensorRT-RTX's parser looks this name up for ONNX's own NonZero.
Operator nonzero() {
    Operator op{"NonZero", {}, 1, 1};
    op.input_types = numbers_and_bool;
    op.output_types = [](DataType) { return Types{kIndex, kSize}; };
    op.output_shapes = [](const ShapeQuery& query, const Values&) {
        const DimsExprs& x = query.inputs[0];
        return Shapes{shape({query.builder.constant(x.nbDims), counted(query, 1, volume(query, x))}), shape({})};
    };
    op.workspace = [](const Tensors& inputs, const Values&) { return polyfix_nonzero_workspace(&inputs[0]); };
    op.run = [](const Invocation& call, const Values&) {
        return polyfix_nonzero(&call.inputs[0], call.output<int64_t>(0), call.output<int32_t>(1), &call.context);
    };
    return op;
}

Operator non_max_suppression() {
    enum { kCenterPointBox, kBound };
    Operator op{"PolyfixNonMaxSuppression", {{"center_point_box", 0}, {"max_output_bound", INT32_MAX}}, 4, 5};
    op.input_types = [](int32_t input, DataType first) {
        if (input == 0) return floats();
        return Types{input == 1 ? first : input == 2 ? kIndex : DataType::kFLOAT};
    };
    op.output_types = [](DataType) { return Types{kIndex, kSize}; };
    op.output_shapes = [](const ShapeQuery& query, const Values& values) {
        const DimsExprs& scores = query.inputs[1];
        require(query.inputs[0].nbDims == 3 && scores.nbDims == 3, "boxes and scores must have rank 3");
        require(values[kBound] >= 0, "max_output_bound must not be negative");
        Dim bound = query.builder.constant(values[kBound]);
        Dim kept = query.builder.operation(DimensionOperation::kMIN, *scores.d[2], *bound);
        Dim count = counted(query, 1, volume(query, resized(scores, 2, kept)));
        return Shapes{shape({count, query.builder.constant(3)}), shape({})};
    };
    op.workspace = [](const Tensors& inputs, const Values& values) {
        return polyfix_nms_workspace(&inputs[1], values[kBound]);
    };
    op.run = [](const Invocation& call, const Values& values) {
        return polyfix_nms(&call.inputs[0], &call.inputs[1], call.input<int64_t>(2), call.input<float>(3),
                           call.input<float>(4), values[kCenterPointBox], values[kBound], call.output<int64_t>(0),
                           call.output<int32_t>(1), &call.context);
    };
    return op;
}

Operator unique() {
    enum { kAxis, kSorted };
    Operator op{"PolyfixUnique", {{"axis", POLYFIX_NO_AXIS}, {"sorted", 1}}, 1, 1};
    op.input_types = numbers_and_bool;
    op.output_types = [](DataType first) { return Types{first, kIndex, kIndex, kIndex, kSize}; };
    op.output_shapes = [](const ShapeQuery& query, const Values& values) {
        const bool flat = values[kAxis] == POLYFIX_NO_AXIS;
        const DimsExprs x = flat ? shape({volume(query, query.inputs[0])}) : query.inputs[0];
        const int32_t axis = flat ? 0 : resolve_axis(values[kAxis], x);
        Dim count = counted(query, 4, x.d[axis]);
        return Shapes{resized(x, axis, count), shape({count}), shape({x.d[axis]}), shape({count}), shape({})};
    };
    op.workspace = [](const Tensors& inputs, const Values& values) {
        return polyfix_unique_workspace(&inputs[0], values[kAxis]);
    };
    op.run = [](const Invocation& call, const Values& values) {
        return polyfix_unique(&call.inputs[0], values[kAxis], values[kSorted], call.output<void>(0),
                              call.output<int64_t>(1), call.output<int64_t>(2), call.output<int64_t>(3),
                              call.output<int32_t>(4), &call.context);
    };
    return op;
}

// K is a shape input, so it may follow a dynamic dimension. TensorRT 10.0's parser passes no such input, so the
// attribute `k` can take its place. At run time K is read from the output's shape.
Operator topk() {
    enum { kAxis, kLargest, kConstantK };
    Operator op{"PolyfixTopK", {{"axis", -1}, {"largest", 1}, {"k", -1}}, 1, 1};
    op.input_types = [](int32_t, DataType) { return numbers(); };
    op.output_types = [](DataType first) { return Types{first, kIndex}; };
    op.output_shapes = [](const ShapeQuery& query, const Values& values) {
        if (query.shape_inputs.empty() && values[kConstantK] >= 0) {
            return Shapes(2, resized(query.inputs[0], values[kAxis], query.builder.constant(values[kConstantK])));
        }
        require(query.shape_inputs.size() == 1 && query.shape_inputs[0].nbDims == 1,
                "K must be one value: an input marked by tensorrt_plugin_shape_input_indices=[1], or the attribute k");
        return Shapes(2, resized(query.inputs[0], values[kAxis], query.shape_inputs[0].d[0]));
    };
    op.workspace = [](const Tensors& inputs, const Values& values) {
        return polyfix_topk_workspace(&inputs[0], values[kAxis]);
    };
    op.run = [](const Invocation& call, const Values& values) {
        const polyfix_tensor& result = call.outputs[0];
        const int32_t axis = values[kAxis] < 0 ? values[kAxis] + result.rank : values[kAxis];
        require(axis >= 0 && axis < result.rank, "axis is out of range");
        return polyfix_topk(&call.inputs[0], result.dims[axis], axis, values[kLargest], call.output<void>(0),
                            call.output<int64_t>(1), &call.context);
    };
    return op;
}

enum { kReduction, kScatterAxis };

Operator scatter(const char* name) {
    Operator op{name, {{"reduction", std::nullopt, {"add", "mul", "max", "min"}}}, 3, 3};  // as polyfix_reduction
    op.input_types = [](int32_t input, DataType first) {
        if (input == 0) return numbers();
        return input == 1 ? Types{DataType::kINT32, DataType::kINT64} : Types{first};
    };
    op.output_types = [](DataType first) { return Types{first}; };
    op.output_shapes = [](const ShapeQuery& query, const Values&) { return Shapes{query.inputs[0]}; };
    op.workspace = [](const Tensors& inputs, const Values&) { return polyfix_scatter_workspace(&inputs[0]); };
    return op;
}

Operator scatter_nd() {
    Operator op = scatter("PolyfixScatterND");
    op.run = [](const Invocation& call, const Values& values) {
        return polyfix_scatter_nd(&call.inputs[0], &call.inputs[1], &call.inputs[2], values[kReduction],
                                  call.output<void>(0), &call.context);
    };
    return op;
}

Operator scatter_elements() {
    Operator op = scatter("PolyfixScatterElements");
    op.attributes.push_back({"axis", 0});
    op.run = [](const Invocation& call, const Values& values) {
        return polyfix_scatter_elements(&call.inputs[0], &call.inputs[1], &call.inputs[2], values[kScatterAxis],
                                        values[kReduction], call.output<void>(0), &call.context);
    };
    return op;
}

}  // namespace

const std::vector<Operator>& operators() {
    static const auto* all = new std::vector<Operator>{nonzero(), non_max_suppression(), unique(),
                                                       topk(),    scatter_nd(),          scatter_elements()};
    return *all;  // never destroyed: TensorRT may use it while the process exits
}

}  // namespace polyfix::adapter
