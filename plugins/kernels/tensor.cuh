// Checked views of a polyfix_tensor's shape, and dispatch on its element type.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"
#include "polyfix_kernels.h"

namespace polyfix {

using Tensor = polyfix_tensor;

// The product of dimensions [first, last).
inline Index volume(const Tensor& tensor, int first, int last) {
    require(tensor.rank >= 0 && tensor.rank <= POLYFIX_MAX_RANK, "a tensor's rank must be 0 to 8");
    int64_t product = 1;
    for (int d = first; d < last; ++d) {
        require(tensor.dims[d] >= 0 && tensor.dims[d] <= kMaxElements, "a dimension is negative or too large");
        product *= tensor.dims[d];
        require(product <= kMaxElements, "a tensor must have fewer than 2^31 elements");
    }
    return Index(product);
}

inline Index volume(const Tensor& tensor) { return volume(tensor, 0, tensor.rank); }

inline int resolve_axis(const Tensor& tensor, int axis) {
    require(axis >= -tensor.rank && axis < tensor.rank, "axis is out of range");
    return axis < 0 ? axis + tensor.rank : axis;
}

// A tensor seen as [outer, length, inner]. A line is the `length` elements that differ only along the axis.
struct AxisView {
    Index outer, length, inner;

    POLYFIX_HD Index lines() const { return outer * inner; }
    POLYFIX_HD Index offset(Index line, Index i) const { return (line / inner * length + i) * inner + line % inner; }
    POLYFIX_HD AxisView resized(Index new_length) const { return {outer, new_length, inner}; }
};

inline AxisView view_along(const Tensor& tensor, int axis) {
    axis = resolve_axis(tensor, axis);
    if (volume(tensor) == 0) return {0, volume(tensor, axis, axis + 1), 1};
    return {volume(tensor, 0, axis), Index(tensor.dims[axis]), volume(tensor, axis + 1, tensor.rank)};
}

// Calls `visit` with an unsigned integer as wide as the element: enough for code that only compares and moves.
template <class Visit>
auto with_word(int32_t type, Visit visit) {
    switch (type) {
        case POLYFIX_BOOL:
        case POLYFIX_INT8:
        case POLYFIX_UINT8: return visit(uint8_t{});
        case POLYFIX_FLOAT16:
        case POLYFIX_BFLOAT16: return visit(uint16_t{});
        case POLYFIX_FLOAT:
        case POLYFIX_INT32: return visit(uint32_t{});
        case POLYFIX_INT64: return visit(uint64_t{});
        default: throw Error{"unsupported element type"};
    }
}

// Calls `visit` with a value of the element's own floating-point type.
template <class Visit>
auto with_float(int32_t type, Visit visit) {
    switch (type) {
        case POLYFIX_FLOAT: return visit(float{});
        case POLYFIX_FLOAT16: return visit(__half{});
        case POLYFIX_BFLOAT16: return visit(__nv_bfloat16{});
        default: throw Error{"unsupported element type"};
    }
}

// Calls `visit` with a value of the element's own numeric type.
template <class Visit>
auto with_number(int32_t type, Visit visit) {
    switch (type) {
        case POLYFIX_INT8: return visit(int8_t{});
        case POLYFIX_UINT8: return visit(uint8_t{});
        case POLYFIX_INT32: return visit(int32_t{});
        case POLYFIX_INT64: return visit(int64_t{});
        default: return with_float(type, visit);
    }
}

}  // namespace polyfix
