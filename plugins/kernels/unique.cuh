// Unique: sort the slices stably, so that equal ones form a group whose head is their first occurrence.
// Without an axis each element is a slice.
#pragma once

#include "slices.cuh"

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
    WideBuffers wide;

    UniqueBuffers(Arena& arena, AxisView view)
        : sorter(arena, 1, view.length),
          scratch(arena, 1, view.length),
          starts(arena.take<Index>(size_t(view.length) + 1)),
          places(arena.take<Index>(view.length)),
          wide(arena, is_wide(view) ? view.length : 0) {}
};

inline AxisView slices_of(const Tensor& x, int axis) {
    return axis == POLYFIX_NO_AXIS ? AxisView{1, volume(x), 1} : view_along(x, axis);
}

// Gives each slice the number of its group, and notes where the groups start. `is_head` tells whether the slice at a
// place in sorted order differs from the one before it.
template <class Key, class IsHead>
void form_groups(Stream stream, Index slices, const UniqueBuffers<Key>& buffers, UniqueOutputs out, IsHead is_head) {
    const Index* order = buffers.sorter.pairs().values;
    Index* starts = buffers.starts;
    const auto assign_group = [=] POLYFIX_HD(Index, Index i, Selection selection) {
        out.inverse[order[i]] = selection.before + selection.picked - 1;
        if (selection.picked) starts[selection.before] = i;
        if (i == 0) starts[selection.total] = slices;
    };
    select(stream, buffers.scratch, 1, slices, out.count, is_head, assign_group);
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
    return measure<UniqueBuffers<KeyOf<Word>>>(slices_of(x, axis));
}

template <class Word>
void unique(const Tensor& x, int axis, bool sorted, UniqueOutputs out, Arena& arena, Stream stream) {
    const AxisView view = slices_of(x, axis);
    const Index slices = view.length;
    const Index width = view.lines();
    const Word* data = static_cast<const Word*>(x.data);
    const Ordering<Word> ordering(x.type);
    UniqueBuffers<KeyOf<Word>> buffers(arena, view);

    const Slices<Word> source{data, view, ordering};
    if (is_wide(view)) {
        const auto heads = sort_wide_slices(stream, source, buffers.sorter, buffers.scratch, buffers.wide);
        form_groups(stream, slices, buffers, out, heads);
    } else {
        form_groups(stream, slices, buffers, out, sort_narrow_slices(stream, source, buffers.sorter));
    }
    if (!sorted) order_by_occurrence(stream, slices, buffers, out.inverse);

    const auto pairs = buffers.sorter.pairs();
    const Index* starts = buffers.starts;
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
