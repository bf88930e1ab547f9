/* The C interface to polyfix's kernels. It needs neither TensorRT's headers nor CUDA's.
 *
 * Each operator follows the ONNX operator of the same name and has two functions. The first gives the bytes of
 * workspace it needs; that size never falls as a dimension grows, and asking needs no GPU. The second queues the
 * work on the stream, without allocating or synchronizing, and returns NULL or a static error message.
 *
 * All data is dense, row-major and in device memory. A tensor has fewer than 2^31 elements. An output whose size
 * depends on the data needs room for the largest result, and is written densely in its actual shape.
 */
#ifndef POLYFIX_KERNELS_H
#define POLYFIX_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#define POLYFIX_API __attribute__((visibility("default")))
#define POLYFIX_MAX_RANK 8
#define POLYFIX_NO_AXIS INT32_MAX

#ifdef __cplusplus
extern "C" {
#endif

/* The values are those of ONNX's TensorProto.DataType. */
enum polyfix_type {
    POLYFIX_FLOAT = 1,
    POLYFIX_UINT8 = 2,
    POLYFIX_INT8 = 3,
    POLYFIX_INT32 = 6,
    POLYFIX_INT64 = 7,
    POLYFIX_BOOL = 9,
    POLYFIX_FLOAT16 = 10,
    POLYFIX_BFLOAT16 = 16
};

enum polyfix_reduction { POLYFIX_ADD, POLYFIX_MUL, POLYFIX_MAX, POLYFIX_MIN };

typedef struct {
    const void* data; /* not read by the workspace functions */
    int32_t type;
    int32_t rank;
    int64_t dims[POLYFIX_MAX_RANK];
} polyfix_tensor;

typedef struct {
    void* workspace; /* aligned to 16 bytes; its contents do not matter */
    size_t workspace_bytes;
    void* stream; /* a cudaStream_t */
} polyfix_context;

/* `indices` is [rank, count]. */
POLYFIX_API size_t polyfix_nonzero_workspace(const polyfix_tensor* x);
POLYFIX_API const char* polyfix_nonzero(const polyfix_tensor* x, int64_t* indices, int32_t* count,
                                        const polyfix_context* context);

/* `selected` is [count, 3]. The three scalars are in device memory, and `score_threshold` may be NULL.
 * No class yields more than `max_output_bound` boxes, so that bound sizes `selected` and the workspace. */
POLYFIX_API size_t polyfix_nms_workspace(const polyfix_tensor* scores, int32_t max_output_bound);
POLYFIX_API const char* polyfix_nms(const polyfix_tensor* boxes, const polyfix_tensor* scores,
                                    const int64_t* max_output_boxes_per_class, const float* iou_threshold,
                                    const float* score_threshold, int32_t center_point_box, int32_t max_output_bound,
                                    int64_t* selected, int32_t* count, const polyfix_context* context);

/* POLYFIX_NO_AXIS flattens `x`. All four outputs are required. */
POLYFIX_API size_t polyfix_unique_workspace(const polyfix_tensor* x, int32_t axis);
POLYFIX_API const char* polyfix_unique(const polyfix_tensor* x, int32_t axis, int32_t sorted, void* y,
                                       int64_t* indices, int64_t* inverse_indices, int64_t* counts, int32_t* count,
                                       const polyfix_context* context);

/* The result is always sorted. */
POLYFIX_API size_t polyfix_topk_workspace(const polyfix_tensor* x, int32_t axis);
POLYFIX_API const char* polyfix_topk(const polyfix_tensor* x, int64_t k, int32_t axis, int32_t largest, void* values,
                                     int64_t* indices, const polyfix_context* context);

/* An update whose index is out of range is dropped. One workspace function serves both operators. */
POLYFIX_API size_t polyfix_scatter_workspace(const polyfix_tensor* data);
POLYFIX_API const char* polyfix_scatter_nd(const polyfix_tensor* data, const polyfix_tensor* indices,
                                           const polyfix_tensor* updates, int32_t reduction, void* output,
                                           const polyfix_context* context);
POLYFIX_API const char* polyfix_scatter_elements(const polyfix_tensor* data, const polyfix_tensor* indices,
                                                 const polyfix_tensor* updates, int32_t axis, int32_t reduction,
                                                 void* output, const polyfix_context* context);

#ifdef __cplusplus
}
#endif

#endif
