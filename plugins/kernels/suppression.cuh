// Greedy suppression of sorted boxes, in memory that is linear in their number. A row is one class of one image.
//
// Candidates are taken a chunk at a time. compare() tests a chunk against the boxes kept so far and against
// itself, and can be spread over many blocks. resolve() then decides the chunk in one block.
#pragma once

#include "atomics.cuh"
#include "backend.cuh"

namespace polyfix {

struct alignas(16) Box {
    float x_min, y_min, x_max, y_max;

    POLYFIX_HD float area() const { return (x_max - x_min) * (y_max - y_min); }
};

// Rounds as ONNX Runtime does, given that the build forbids fused multiply-adds: a box right at the threshold
// would otherwise change sides. A NaN coordinate makes the union NaN, so such a box overlaps nothing.
POLYFIX_HD inline bool overlaps(Box a, Box b, float iou_threshold) {
    const float width = fminf(a.x_max, b.x_max) - fmaxf(a.x_min, b.x_min);
    const float height = fminf(a.y_max, b.y_max) - fmaxf(a.y_min, b.y_min);
    if (!((width > 0) & (height > 0))) return false;
    const float intersection = width * height;
    const float union_area = a.area() + b.area() - intersection;
    return intersection > 0 && union_area > 0 && intersection / union_area > iou_threshold;
}

// The key of a box that the score threshold excludes. It sorts after every score.
constexpr uint32_t kExcluded = ~0u;

// Few rows leave most of a GPU idle, so they take large chunks, each spread over many blocks. Many rows take
// one block each, and need only one launch.
constexpr Index kMostSpreadRows = 16;
constexpr Index kWideChunk = 1024;
constexpr Index kNarrowChunk = 256;

template <Index Chunk>
struct ChunkState {
    uint32_t rivals[Chunk / 32][Chunk];  // bit b of [w][j]: candidate 32 * w + b precedes and overlaps candidate j
    uint32_t beaten[Chunk / 32];         // candidates that overlap a box kept from an earlier chunk
};

template <Index Chunk>
struct ChunkVerdicts {
    uint32_t kept[Chunk / 32];
    uint32_t open[Chunk / 32];
    enum : uint8_t { kOpen, kKeep, kDrop } verdicts[Chunk];
};

struct Suppression {
    Index classes, length, capacity;
    const Box* boxes;       // [images, length]
    Pairs<uint32_t> order;  // [rows, length], best first
    const int64_t* max_output;
    const float* iou_threshold;
    Index* kept_counts;   // [rows], zero at the start
    Index* kept_indices;  // [rows, capacity]
    Box* kept_boxes;      // [rows, capacity]

    POLYFIX_HD Index limit() const { return Index(lesser<int64_t>(greater<int64_t>(*max_output, 0), capacity)); }

    POLYFIX_HD bool is_candidate(Index row, Index i) const {
        return i < length && order.keys[row * length + i] != kExcluded;
    }

    POLYFIX_HD bool finished(Index row, Index start) const {
        return !is_candidate(row, start) || kept_counts[row] >= limit();
    }

    POLYFIX_HD Box box(Index row, Index i) const {
        return boxes[row / classes * length + order.values[row * length + i]];
    }

    // Does share `part` of `parts` of the comparisons. A task tests one candidate against 32 boxes, and a warp's
    // tasks share those boxes. `chunk` is shared memory. state.beaten must be clear.
    template <Index Chunk>
    POLYFIX_HD void compare(Block block, Index row, Index start, Index part, Index parts, Box* chunk,
                            ChunkState<Chunk>& state) const {
        const Index n = lesser(Chunk, length - start);
        const Index kept = kept_counts[row];
        const Index own_groups = ceil_div(n, 32);
        const size_t tasks = size_t(own_groups + ceil_div(kept, 32)) * Chunk;
        if (part * block.threads >= tasks) return;
        block.for_each(n, [&](Index j) { chunk[j] = box(row, start + j); });
        block.sync();

        const float threshold = *iou_threshold;
        for (size_t task = part * block.threads + block.thread; task < tasks; task += parts * block.threads) {
            const Index group = Index(task / Chunk);
            const Index j = task % Chunk;
            if (j >= n) continue;
            if (group < own_groups) {
                if (32 * group > j) continue;
                state.rivals[group][j] = overlap_bits(chunk[j], chunk + 32 * group, j - 32 * group, threshold);
            } else {
                const Index first = 32 * (group - own_groups);
                const Box* others = kept_boxes + row * capacity + first;
                if (overlap_bits(chunk[j], others, kept - first, threshold)) atomic_set_bit(state.beaten, j);
            }
        }
    }

    // A candidate is dropped once a rival is kept, and kept once all its rivals are dropped. Each sweep decides at
    // least the first open candidate, and in practice a few sweeps decide all. Leaves state.beaten clear.
    template <Index Chunk>
    POLYFIX_HD void resolve(Block block, Index row, Index start, ChunkVerdicts<Chunk>& shared,
                            ChunkState<Chunk>& state) const {
        using V = ChunkVerdicts<Chunk>;
        const Index already_kept = kept_counts[row];
        block.for_each(Chunk, [&](Index j) {
            shared.verdicts[j] = is_candidate(row, start + j) && !test_bit(state.beaten, j) ? V::kOpen : V::kDrop;
        });
        for (bool open = true; block.any(open);) {
            block.pack_bits(Chunk, shared.kept, [&](Index j) { return shared.verdicts[j] == V::kKeep; });
            block.pack_bits(Chunk, shared.open, [&](Index j) { return shared.verdicts[j] == V::kOpen; });
            block.sync();
            open = false;
            block.for_each(Chunk, [&](Index j) {
                if (shared.verdicts[j] != V::kOpen) return;
                open = true;
                uint32_t kept_rivals = 0, open_rivals = 0;
                for (Index w = 0; w <= j / 32; ++w) {
                    kept_rivals |= state.rivals[w][j] & shared.kept[w];
                    open_rivals |= state.rivals[w][j] & shared.open[w];
                }
                shared.verdicts[j] = kept_rivals ? V::kDrop : open_rivals ? V::kOpen : V::kKeep;
            });
        }
        block.for_each(Chunk / 32, [&](Index w) { state.beaten[w] = 0; });
        append<Chunk>(block, row, start, shared.kept, already_kept);
    }

private:
    // Bit b tells whether `box` overlaps others[b], for b below `n` and 32.
    POLYFIX_HD static uint32_t overlap_bits(Box box, const Box* others, Index n, float threshold) {
        uint32_t bits = 0;
        for (Index b = 0; b < lesser(n, 32u); ++b) bits |= uint32_t(overlaps(box, others[b], threshold)) << b;
        return bits;
    }

    template <Index Chunk>
    POLYFIX_HD void append(Block block, Index row, Index start, const uint32_t* kept, Index already_kept) const {
        const Index most = limit();
        block.for_each(Chunk, [&](Index j) {
            Index place = already_kept + count_bits_below(kept[j / 32], j % 32);
            for (Index w = 0; w < j / 32; ++w) place += count_bits(kept[w]);
            const bool keep = test_bit(kept, j);
            if (keep && place < most) {
                kept_indices[row * capacity + place] = order.values[row * length + start + j];
                kept_boxes[row * capacity + place] = box(row, start + j);
            }
            if (j == Chunk - 1) kept_counts[row] = lesser(place + keep, most);
        });
    }
};

struct WideChunkBoxes {
    Box boxes[kWideChunk];
};

// Two launches a chunk. The host cannot know when the rows are finished, so later launches may find nothing to do.
inline void suppress_spread(Stream stream, Suppression job, Index rows, ChunkState<kWideChunk>* states) {
    using Verdicts = ChunkVerdicts<kWideChunk>;
    const Index parts = ceil_div(512, rows);
    for (Index start = 0; start < job.length; start += kWideChunk) {
        for_each_block<WideChunkBoxes, 512>(stream, rows * parts, [=] POLYFIX_HD(Block block, WideChunkBoxes& shared) {
            const Index row = block.index / parts;
            if (job.finished(row, start)) return;
            job.compare(block, row, start, block.index % parts, parts, shared.boxes, states[row]);
        });
        for_each_block<Verdicts, kWideChunk>(stream, rows, [=] POLYFIX_HD(Block block, Verdicts& shared) {
            const Index row = block.index;
            if (!job.finished(row, start)) job.resolve(block, row, start, shared, states[row]);
        });
    }
}

struct NarrowChunk {
    Box boxes[kNarrowChunk];
    ChunkState<kNarrowChunk> state;
    ChunkVerdicts<kNarrowChunk> verdicts;
};

inline void suppress_by_row(Stream stream, Suppression job, Index rows) {
    for_each_block<NarrowChunk, 1024>(stream, rows, [=] POLYFIX_HD(Block block, NarrowChunk& shared) {
        const Index row = block.index;
        block.for_each(kNarrowChunk / 32, [&](Index w) { shared.state.beaten[w] = 0; });
        for (Index start = 0; !job.finished(row, start); start += kNarrowChunk) {
            job.compare(block, row, start, 0, 1, shared.boxes, shared.state);
            block.sync();
            job.resolve(block, row, start, shared.verdicts, shared.state);
            block.sync();
        }
    });
}

}  // namespace polyfix
