// The C interface. All kernels share this one translation unit, because parsing CUB once for each architecture
// is most of the compile time.
#include "polyfix_kernels.h"

#include "nms.cuh"
#include "nonzero.cuh"
#include "scatter.cuh"
#include "topk.cuh"
#include "unique.cuh"

using namespace polyfix;

namespace {

// Bad arguments need no workspace: the operator itself refuses them.
template <class Measure>
size_t bytes_or_zero(Measure measure) {
    try {
        return measure();
    } catch (const Error&) {
        return 0;
    }
}

template <class Operator>
const char* run(const polyfix_context* context, Operator apply) {
    try {
        Arena arena(*context);
        apply(arena, context->stream);
        return nullptr;
    } catch (const Error& error) {
        return error.message;
    }
}

template <class Target>
void scatter_any(const Tensor& data, const Tensor& updates, Target target, int32_t reduction, void* output,
                 Arena& arena, Stream stream) {
    with_number(data.type, [&](auto number) {
        scatter(data, updates, target, reduction, static_cast<decltype(number)*>(output), arena, stream);
    });
}

}  // namespace

size_t polyfix_nonzero_workspace(const polyfix_tensor* x) {
    return bytes_or_zero([&] { return nonzero_workspace(*x); });
}

const char* polyfix_nonzero(const polyfix_tensor* x, int64_t* indices, int32_t* count, const polyfix_context* context) {
    return run(context, [&](Arena& arena, Stream stream) {
        with_word(x->type, [&](auto word) { nonzero<decltype(word)>(*x, indices, count, arena, stream); });
    });
}

size_t polyfix_nms_workspace(const polyfix_tensor* scores, int32_t max_output_bound) {
    return bytes_or_zero([&] { return nms_workspace(*scores, max_output_bound); });
}

const char* polyfix_nms(const polyfix_tensor* boxes, const polyfix_tensor* scores,
                        const int64_t* max_output_boxes_per_class, const float* iou_threshold,
                        const float* score_threshold, int32_t center_point_box, int32_t max_output_bound,
                        int64_t* selected, int32_t* count, const polyfix_context* context) {
    const NmsOptions options{max_output_boxes_per_class, iou_threshold, score_threshold, center_point_box != 0,
                             max_output_bound};
    return run(context, [&](Arena& arena, Stream stream) {
        with_float(scores->type, [&](auto number) {
            nms<decltype(number)>(*boxes, *scores, options, selected, count, arena, stream);
        });
    });
}

size_t polyfix_unique_workspace(const polyfix_tensor* x, int32_t axis) {
    return bytes_or_zero([&] {
        return with_word(x->type, [&](auto word) { return unique_workspace<decltype(word)>(*x, axis); });
    });
}

const char* polyfix_unique(const polyfix_tensor* x, int32_t axis, int32_t sorted, void* y, int64_t* indices,
                           int64_t* inverse_indices, int64_t* counts, int32_t* count, const polyfix_context* context) {
    const UniqueOutputs outputs{y, indices, inverse_indices, counts, count};
    return run(context, [&](Arena& arena, Stream stream) {
        with_word(x->type, [&](auto word) { unique<decltype(word)>(*x, axis, sorted != 0, outputs, arena, stream); });
    });
}

size_t polyfix_topk_workspace(const polyfix_tensor* x, int32_t axis) {
    return bytes_or_zero([&] {
        return with_word(x->type, [&](auto word) { return topk_workspace<decltype(word)>(*x, axis); });
    });
}

const char* polyfix_topk(const polyfix_tensor* x, int64_t k, int32_t axis, int32_t largest, void* values,
                         int64_t* indices, const polyfix_context* context) {
    return run(context, [&](Arena& arena, Stream stream) {
        with_word(x->type, [&](auto word) {
            topk(*x, k, axis, largest != 0, static_cast<decltype(word)*>(values), indices, arena, stream);
        });
    });
}

size_t polyfix_scatter_workspace(const polyfix_tensor* data) {
    return bytes_or_zero([&] {
        return with_number(data->type, [&](auto number) { return scatter_workspace<decltype(number)>(*data); });
    });
}

const char* polyfix_scatter_nd(const polyfix_tensor* data, const polyfix_tensor* indices, const polyfix_tensor* updates,
                               int32_t reduction, void* output, const polyfix_context* context) {
    return run(context, [&](Arena& arena, Stream stream) {
        scatter_any(*data, *updates, TupleTarget(*data, *indices, *updates), reduction, output, arena, stream);
    });
}

const char* polyfix_scatter_elements(const polyfix_tensor* data, const polyfix_tensor* indices,
                                     const polyfix_tensor* updates, int32_t axis, int32_t reduction, void* output,
                                     const polyfix_context* context) {
    return run(context, [&](Arena& arena, Stream stream) {
        scatter_any(*data, *updates, ElementTarget(*data, *indices, *updates, axis), reduction, output, arena, stream);
    });
}
