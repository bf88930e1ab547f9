// A stable, lexicographic sort of the slices along an axis. Both ways leave the slices' numbers, in order, as the
// sorter's values. They return a test of whether the slice at a place differs from the one before it.
//
// Narrow slices take a radix sort for each element. Wide ones are compared, which mostly ends at the first elements.
// Only equal slices would be read to their end, by one thread and many times over. So those are found first, by many
// threads: slices are sorted by a hash, and each is checked against its neighbour. A collision of hashes costs time,
// and does not change the result.
#pragma once

#include "atomics.cuh"
#include "ordering.cuh"
#include "sort.cuh"
#include "tensor.cuh"

namespace polyfix {

inline bool is_wide(AxisView view) { return view.lines() > 4; }

// A slice has one element in each line of the view.
template <class Word>
struct Slices {
    const Word* data;
    AxisView view;
    Ordering<Word> ordering;

    POLYFIX_HD Index width() const { return view.lines(); }
    POLYFIX_HD KeyOf<Word> key(Index slice, Index line) const { return ordering.key(data[view.offset(line, slice)]); }

    // Compares two slices from `line` on: negative if `a` comes first, and zero if they are equal.
    POLYFIX_HD int compare(Index a, Index b, Index line) const {
        for (; line < width(); ++line) {
            const auto of_a = key(a, line), of_b = key(b, line);
            if (of_a != of_b) return of_a < of_b ? -1 : 1;
        }
        return 0;
    }
};

template <class Word>
struct NarrowHeads {
    Slices<Word> slices;
    Pairs<KeyOf<Word>> sorted;  // the keys are those of each slice's first element

    POLYFIX_HD bool operator()(Index, Index i) const {
        const Index previous = greater(i, 1u) - 1;
        const bool differs = (i == 0) | (sorted.keys[i] != sorted.keys[previous]);
        return differs || (slices.width() > 1 && slices.compare(sorted.values[i], sorted.values[previous], 1) != 0);
    }
};

// One stable sort for each element of a slice, from the last to the first.
template <class Word>
NarrowHeads<Word> sort_narrow_slices(Stream stream, Slices<Word> slices, RowSorter<KeyOf<Word>>& sorter) {
    const AxisView view = slices.view;
    const Index width = slices.width();
    for (Index pass = 0; pass < greater(width, 1u); ++pass) {
        const auto pairs = sorter.pairs();
        const Word* line = width ? slices.data + view.offset(width - 1 - pass, 0) : nullptr;
        for_each(stream, view.length, [=] POLYFIX_HD(Index i) {
            const Index slice = pass == 0 ? i : pairs.values[i];
            pairs.keys[i] = width ? slices.ordering.key(line[slice * view.inner]) : 0;
            pairs.values[i] = slice;
        });
        sorter.sort(stream, 1, view.length, Ordering<Word>::kBits);
    }
    return {slices, sorter.pairs()};
}

// A wide slice, with what settles most comparisons without reading it.
struct Entry {
    uint64_t prefix;  // the keys of its first elements
    Index run;        // slices of the same run are equal; those of different runs may be too
    Index slice;
};

struct WideBuffers {
    Index* hashes;
    Index* mismatches;  // in the order of the hashes: not zero if a slice differs from the one before it
    Entry* entries;
    SortScratch scratch;

    WideBuffers(Arena& arena, Index slices)
        : hashes(arena.take<Index>(slices)),
          mismatches(arena.take<Index>(slices)),
          entries(arena.take<Entry>(slices)),
          scratch(arena, slices, sizeof(Entry)) {}
};

template <class Word>
struct EntryOrder {
    static constexpr int kBits = Ordering<Word>::kBits;
    static constexpr Index kPrefixKeys = 64 / kBits;
    Slices<Word> slices;

    POLYFIX_HD uint64_t prefix(Index slice) const {
        uint64_t keys = 0;
        for (Index line = 0; line < kPrefixKeys && line < slices.width(); ++line) {
            keys |= uint64_t(slices.key(slice, line)) << (64 - kBits * (line + 1));
        }
        return keys;
    }

    POLYFIX_HD bool operator()(const Entry& a, const Entry& b) const {
        if (a.prefix != b.prefix) return a.prefix < b.prefix;
        return a.run != b.run && slices.compare(a.slice, b.slice, kPrefixKeys) < 0;
    }
};

template <class Word>
struct WideHeads {
    EntryOrder<Word> less;
    const Entry* sorted;

    POLYFIX_HD bool operator()(Index, Index i) const { return i == 0 || less(sorted[i - 1], sorted[i]); }
};

// Shares out the slices' elements. A task takes every `per_slice`-th line of one slice, and neighbouring tasks read
// neighbouring memory.
struct Pieces {
    Index slices, per_slice;
    bool slices_adjoin;

    explicit Pieces(AxisView view)
        : slices(view.length), per_slice(lesser(ceil_div(view.lines(), 8), 4096u)), slices_adjoin(view.inner == 1) {}

    Index tasks() const { return slices * per_slice; }
    POLYFIX_HD Index slice(Index task) const { return slices_adjoin ? task % slices : task / per_slice; }
    POLYFIX_HD Index first_line(Index task) const { return slices_adjoin ? task / slices : task % per_slice; }
};

// A slice's hash is the sum of these, so its pieces can be added in any order.
POLYFIX_HD inline Index element_hash(uint64_t key, Index line) {
    uint64_t mixed = key + (line + 1) * 0x9E3779B97F4A7C15ull;
    mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull;
    mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull;
    return Index(mixed >> 32);
}

template <class Word>
void sort_by_hash(Stream stream, Slices<Word> slices, RowSorter<KeyOf<Word>>& sorter, Index* hashes) {
    const Pieces pieces(slices.view);
    const auto pairs = sorter.pairs();
    zero(stream, hashes, pieces.slices * sizeof *hashes);
    for_each(stream, pieces.tasks(), [=] POLYFIX_HD(Index task) {
        const Index slice = pieces.slice(task);
        Index hash = 0;
        for (Index line = pieces.first_line(task); line < slices.width(); line += pieces.per_slice) {
            hash += element_hash(slices.key(slice, line), line);
        }
        atomic_add(&hashes[slice], hash);
    });
    for_each(stream, pieces.slices, [=] POLYFIX_HD(Index slice) {
        pairs.keys[slice] = hashes[slice];
        pairs.values[slice] = slice;
    });
    sorter.sort(stream, 1, pieces.slices, 32);
}

// Writes the entries in the order of the hashes. A run goes on while each slice equals the one before it.
template <class Word>
void find_runs(Stream stream, EntryOrder<Word> order, Pairs<KeyOf<Word>> hashed, SelectScratch scratch,
               WideBuffers wide) {
    const Slices<Word> slices = order.slices;
    const Pieces pieces(slices.view);
    zero(stream, wide.mismatches, pieces.slices * sizeof *wide.mismatches);
    for_each(stream, pieces.tasks(), [=] POLYFIX_HD(Index task) {
        const Index i = pieces.slice(task);
        if (i == 0 || hashed.keys[i] != hashed.keys[i - 1]) return;
        const Index slice = hashed.values[i], previous = hashed.values[i - 1];
        bool differs = false;
        for (Index line = pieces.first_line(task); line < slices.width(); line += pieces.per_slice) {
            differs |= slices.key(slice, line) != slices.key(previous, line);
        }
        if (differs) atomic_add(&wide.mismatches[i], 1u);
    });
    const auto starts_run = [=] POLYFIX_HD(Index, Index i) {
        return i == 0 || hashed.keys[i] != hashed.keys[i - 1] || wide.mismatches[i] != 0;
    };
    const auto write_entry = [=] POLYFIX_HD(Index, Index i, Selection selection) {
        const Index slice = hashed.values[i];
        wide.entries[i] = {order.prefix(slice), selection.before + selection.picked, slice};
    };
    select(stream, scratch, 1, pieces.slices, nullptr, starts_run, write_entry);
}

// Equal slices have equal hashes, so both sorts keep them in their first order.
template <class Word>
WideHeads<Word> sort_wide_slices(Stream stream, Slices<Word> slices, RowSorter<KeyOf<Word>>& sorter,
                                 SelectScratch scratch, WideBuffers wide) {
    const Index count = slices.view.length;
    const EntryOrder<Word> order{slices};
    sort_by_hash(stream, slices, sorter, wide.hashes);
    const auto pairs = sorter.pairs();
    find_runs(stream, order, pairs, scratch, wide);
    sort_by(stream, wide.entries, count, order, wide.scratch);
    for_each(stream, count, [=] POLYFIX_HD(Index i) { pairs.values[i] = wide.entries[i].slice; });
    return {order, wide.entries};
}

}  // namespace polyfix
