// A stable sort of each row of (key, value) pairs.
//
// Long rows go to CUB's device-wide radix sort. That takes a dozen launches however short the row is, and CUB's
// segmented sorts either synchronize or give a whole row to one block. So short rows are sorted in tiles by CUB's
// block sort, and the tiles are then merged.
#pragma once

#include <utility>

#include "backend.cuh"

namespace polyfix {

constexpr Index kMergeWays = 8;
constexpr Index kLongestMergedRow = 131072;

// Merges sorted runs, kMergeWays at a time. A pair's place is the number of pairs that precede it in all the runs
// of its group, found by binary searches that advance together so that their loads overlap. `run` is a power of 2.
template <class Key>
void merge_runs(Stream stream, Pairs<Key> from, Pairs<Key> to, Index rows, Index length, Index run) {
    for_each(stream, rows * length, [=] POLYFIX_HD(Index i) {
        const Index in_group = i % length & (run * kMergeWays - 1);
        const Index group_length = length - (i % length - in_group);
        const Key* group = from.keys + (i - in_group);
        const Key key = group[in_group];

        Index preceding[kMergeWays] = {};
        for (Index step = run; step > 0; step /= 2) {
            POLYFIX_UNROLL
            for (Index way = 0; way < kMergeWays; ++way) {
                const Index probe = way * run + preceding[way] + step - 1;
                const bool exists = probe < lesser((way + 1) * run, group_length);
                const Key other = group[exists ? probe : in_group];
                if (exists & ((other < key) | ((other == key) & (probe < in_group)))) preceding[way] += step;
            }
        }
        Index place = i - in_group;
        POLYFIX_UNROLL
        for (Index way = 0; way < kMergeWays; ++way) place += preceding[way];
        to.keys[place] = key;
        to.values[place] = from.values[i];
    });
}

template <class Key>
class RowSorter {
public:
    RowSorter(Arena& arena, Index rows, Index length)
        : pairs_{arena.take<Key>(rows * length), arena.take<Index>(rows * length)},
          spare_{arena.take<Key>(rows * length), arena.take<Index>(rows * length)},
          scratch_(arena, length) {}

    // Where the input goes, and where the result is. Sorting moves it.
    Pairs<Key> pairs() const { return pairs_; }

    // Sorts by the low `bits` of the keys, whose other bits are zero.
    void sort(Stream stream, Index rows, Index length, int bits) {
        if (length > kLongestMergedRow) {
            bool moved = false;  // the same for every row, as it depends only on the length and the bits
            for (Index row = 0; row < rows; ++row) {
                moved = sort_all(stream, pairs_ + row * length, spare_ + row * length, length, bits, scratch_);
            }
            if (moved) std::swap(pairs_, spare_);
            return;
        }
        sort_tiles(stream, pairs_, rows, length, bits);
        for (Index run = kSortTile; run < length; run *= kMergeWays) {
            merge_runs(stream, pairs_, spare_, rows, length, run);
            std::swap(pairs_, spare_);
        }
    }

private:
    Pairs<Key> pairs_, spare_;
    SortScratch scratch_;
};

}  // namespace polyfix
