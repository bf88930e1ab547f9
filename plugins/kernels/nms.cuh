// NonMaxSuppression: sort each class by score, suppress, and list what is kept. Every box takes part.
#pragma once

#include "ordering.cuh"
#include "sort.cuh"
#include "suppression.cuh"
#include "tensor.cuh"

namespace polyfix {

struct NmsOptions {
    const int64_t* max_output;
    const float* iou_threshold;
    const float* score_threshold;
    bool center_point_box;
    int32_t max_output_bound;
};

struct NmsSizes {
    Index images, classes, length, rows;
    Index capacity;  // the most boxes that a row can keep

    NmsSizes(const Tensor& scores, int32_t max_output_bound) {
        require(scores.rank == 3, "scores must be [batches, classes, boxes]");
        require(max_output_bound >= 0, "max_output_bound must not be negative");
        volume(scores);
        images = Index(scores.dims[0]);
        classes = Index(scores.dims[1]);
        length = Index(scores.dims[2]);
        rows = images * classes;
        capacity = lesser(length, Index(max_output_bound));
    }
};

struct NmsBuffers {
    RowSorter<uint32_t> sorter;
    SelectScratch scratch;
    Box* boxes;
    Index* kept_counts;
    Index* kept_indices;
    Box* kept_boxes;
    ChunkState<kWideChunk>* states;

    NmsBuffers(Arena& arena, NmsSizes sizes)
        : sorter(arena, sizes.rows, sizes.length),
          scratch(arena, 1, sizes.rows * sizes.capacity),
          boxes(arena.take<Box>(size_t(sizes.images) * sizes.length)),
          kept_counts(arena.take<Index>(sizes.rows)),
          kept_indices(arena.take<Index>(sizes.rows * sizes.capacity)),
          kept_boxes(arena.take<Box>(sizes.rows * sizes.capacity)),
          states(arena.take<ChunkState<kWideChunk>>(lesser(sizes.rows, kMostSpreadRows))) {}
};

// Corners may be any diagonal pair. A centred box of negative size stays inside out, and so overlaps nothing.
template <class T>
POLYFIX_HD Box read_box(const T* values, bool center_point_box) {
    const float a = float(values[0]), b = float(values[1]), c = float(values[2]), d = float(values[3]);
    if (center_point_box) return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
    const bool x_rises = b < d, y_rises = a < c;
    return {x_rises ? b : d, y_rises ? a : c, x_rises ? d : b, y_rises ? c : a};
}

// Fills the sorter and the boxes, and clears the rows' state, all in one launch.
template <class T>
void prepare_nms(Stream stream, const T* boxes, const T* scores, NmsSizes sizes, NmsOptions options,
                 NmsBuffers buffers) {
    const Ordering<uint32_t> best_first(POLYFIX_FLOAT, true);
    const auto pairs = buffers.sorter.pairs();
    for_each(stream, sizes.rows * sizes.length, [=] POLYFIX_HD(Index i) {
        const float score = float(scores[i]);
        const bool included = !options.score_threshold || score > *options.score_threshold;
        pairs.keys[i] = included ? best_first.key(bit_cast<uint32_t>(score)) : kExcluded;
        pairs.values[i] = i % sizes.length;
        if (i < sizes.images * sizes.length) buffers.boxes[i] = read_box(boxes + 4 * i, options.center_point_box);
        if (i < sizes.rows) buffers.kept_counts[i] = 0;
        if (i < lesser(sizes.rows, kMostSpreadRows)) {
            for (uint32_t& word : buffers.states[i].beaten) word = 0;
        }
    });
}

inline void list_kept(Stream stream, Suppression job, Index rows, SelectScratch scratch, int64_t* selected,
                      int32_t* count) {
    const auto is_filled = [=] POLYFIX_HD(Index, Index slot) {
        return slot % job.capacity < job.kept_counts[slot / job.capacity];
    };
    const auto write_triple = [=] POLYFIX_HD(Index, Index slot, Selection selection) {
        if (!selection.picked) return;
        const Index row = slot / job.capacity;
        int64_t* triple = selected + size_t(3) * selection.before;
        triple[2] = job.kept_indices[slot];
        triple[1] = row % job.classes;
        triple[0] = row / job.classes;
    };
    select(stream, scratch, 1, rows * job.capacity, count, is_filled, write_triple);
}

inline size_t nms_workspace(const Tensor& scores, int32_t max_output_bound) {
    return measure<NmsBuffers>(NmsSizes(scores, max_output_bound));
}

template <class T>
void nms(const Tensor& boxes, const Tensor& scores, NmsOptions options, int64_t* selected, int32_t* count,
         Arena& arena, Stream stream) {
    const NmsSizes sizes(scores, options.max_output_bound);
    require(boxes.rank == 3 && boxes.dims[0] == sizes.images && boxes.dims[1] == sizes.length && boxes.dims[2] == 4,
            "boxes must be [batches, boxes, 4], with the batches and boxes of scores");
    require(boxes.type == scores.type, "boxes and scores must have the same type");
    require(options.max_output && options.iou_threshold, "max_output_boxes_per_class and iou_threshold are required");
    if (volume(boxes) == 0 || sizes.rows * sizes.capacity == 0) return zero(stream, count, sizeof *count);
    NmsBuffers buffers(arena, sizes);

    prepare_nms(stream, static_cast<const T*>(boxes.data), static_cast<const T*>(scores.data), sizes, options, buffers);
    buffers.sorter.sort(stream, sizes.rows, sizes.length, 32);
    const Suppression job{sizes.classes,          sizes.length,       sizes.capacity,        buffers.boxes,
                          buffers.sorter.pairs(), options.max_output, options.iou_threshold, buffers.kept_counts,
                          buffers.kept_indices,   buffers.kept_boxes};
    if (sizes.rows <= kMostSpreadRows) {
        suppress_spread(stream, job, sizes.rows, buffers.states);
    } else {
        suppress_by_row(stream, job, sizes.rows);
    }
    list_kept(stream, job, sizes.rows, buffers.scratch, selected, count);
}

}  // namespace polyfix
