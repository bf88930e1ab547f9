// Unique: sort the slices stably, so that equal ones form a group whose head is their first occurrence.
// Without an axis each element is a slice.
#pragma once

#include "ordering.cuh"
#include "sort.cuh"
#include "tensor.cuh"

namespace polyfix {

struct UniqueOutputs {
    void* y;
    int64_t* indices;
    int64_t* inverse;
    int64_t* counts;
    int32_t* count;
};

template <class Key>
struct UniqueBuffers {
    RowSorter<Key> sorter;
    SelectScratch scratch;
    Index* starts;  // where each group begins in sorted order, and where the last one ends
    Index* places;  // each group's place in the outputs, when they are not sorted

    UniqueBuffers(Arena& arena, Index slices)
        : sorter(arena, 1, slices),
          scratch(arena, 1, slices),
          starts(arena.take<Index>(size_t(slices) + 1)),
          places(arena.take<Index>(slices)) {}
};

inline AxisView slices_of(const Tensor& x, int axis) {
    return axis == POLYFIX_NO_AXIS ? AxisView{1, volume(x), 1} : view_along(x, axis);
}

// Sorts lexicographically, by one stable sort for each element of a slice, from the last to the first.
template <class Word>
void sort_slices(Stream stream, const Word* data, AxisView view, Ordering<Word> ordering,
                 RowSorter<KeyOf<Word>>& sorter) {
    const Index width = view.lines();
    for (Index pass = 0; pass < greater(width, 1u); ++pass) {
        const auto pairs = sorter.pairs();
        const Word* line = width ? data + view.offset(width - 1 - pass, 0) : nullptr;
        for_each(stream, view.length, [=] POLYFIX_HD(Index i) {
            const Index slice = pass == 0 ? i : pairs.values[i];
            pairs.keys[i] = width ? ordering.key(line[slice * view.inner]) : 0;
            pairs.values[i] = slice;
        });
        sorter.sort(stream, 1, view.length, Ordering<Word>::kBits);
    }
}

// Numbers the groups by first occurrence instead of by value.
template <class Key>
void order_by_occurrence(Stream stream, Index slices, const UniqueBuffers<Key>& buffers, int64_t* inverse) {
    const Index* order = buffers.sorter.pairs().values;
    const Index* starts = buffers.starts;
    Index* places = buffers.places;
    const auto is_first = [=] POLYFIX_HD(Index, Index slice) { return order[starts[inverse[slice]]] == slice; };
    const auto place_group = [=] POLYFIX_HD(Index, Index slice, Selection selection) {
        if (selection.picked) places[inverse[slice]] = selection.before;
    };
    select(stream, buffers.scratch, 1, slices, nullptr, is_first, place_group);
    for_each(stream, slices, [=] POLYFIX_HD(Index slice) { inverse[slice] = places[inverse[slice]]; });
}

template <class Word>
size_t unique_workspace(const Tensor& x, int axis) {
    return measure<UniqueBuffers<KeyOf<Word>>>(slices_of(x, axis).length);
}

template <class Word>
void unique(const Tensor& x, int axis, bool sorted, UniqueOutputs out, Arena& arena, Stream stream) {
    const AxisView view = slices_of(x, axis);
    const Index slices = view.length;
    const Index width = view.lines();
    const Word* data = static_cast<const Word*>(x.data);
    const Ordering<Word> ordering(x.type);
    UniqueBuffers<KeyOf<Word>> buffers(arena, slices);

    sort_slices(stream, data, view, ordering, buffers.sorter);
    const auto pairs = buffers.sorter.pairs();
    Index* starts = buffers.starts;

    // The keys that remain are each slice's first element.
    const auto is_head = [=] POLYFIX_HD(Index, Index i) {
        const Index previous = greater(i, 1u) - 1;
        bool differs = (i == 0) | (pairs.keys[i] != pairs.keys[previous]);
        for (Index line = 1; line < width && !differs; ++line) {
            differs = ordering.key(data[view.offset(line, pairs.values[i])]) !=
                      ordering.key(data[view.offset(line, pairs.values[previous])]);
        }
        return differs;
    };
    const auto assign_group = [=] POLYFIX_HD(Index, Index i, Selection selection) {
        out.inverse[pairs.values[i]] = selection.before + selection.picked - 1;
        if (selection.picked) starts[selection.before] = i;
        if (i == 0) starts[selection.total] = slices;
    };
    select(stream, buffers.scratch, 1, slices, out.count, is_head, assign_group);
    if (!sorted) order_by_occurrence(stream, slices, buffers, out.inverse);

    const Index* places = buffers.places;
    Word* y = static_cast<Word*>(out.y);
    for_each(stream, slices, [=] POLYFIX_HD(Index group) {
        if (group >= Index(*out.count)) return;
        const Index place = sorted ? group : places[group];
        const Index start = starts[group];
        const Index first = pairs.values[start];
        const auto key = pairs.keys[start];
        out.counts[place] = starts[group + 1] - start;
        out.indices[place] = first;
        if (width == 1) y[place] = ordering.restore(key, data + first);
    });
    if (width == 1) return;
    for_each(stream, slices * width, [=] POLYFIX_HD(Index i) {
        const Index place = i / width;
        const Index line = i % width;
        const Index count = *out.count;
        if (place < count) y[view.resized(count).offset(line, place)] = data[view.offset(line, out.indices[place])];
    });
}

}  // namespace polyfix
