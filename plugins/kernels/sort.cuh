// A stable sort of each row of (key, value) pairs.
//
// Long rows go to CUB's device-wide radix sort. That takes a dozen launches however short the row is, and CUB's
// segmented sorts either synchronize or give a whole row to one block. So a small input is sorted in tiles by CUB's
// block sort, and the tiles are then merged.
//
// Merging takes few launches but about a hundred loads for each pair, so many rows are sorted without it: a row to a
// block if it fits one, and otherwise all rows in one device-wide sort. Rows too short for a block are only merged.
#pragma once

#include <utility>

#include "backend.cuh"

namespace polyfix {

constexpr Index kSortTile = 2048;
constexpr Index kMergeWays = 8;
constexpr Index kLongestMergedRow = 131072;
constexpr Index kMostMergedTiles = 512;
constexpr Index kLongestUntiledRow = 512;
constexpr Index kShortestSeparateRow = 1 << 20;  // such a row fills the GPU by itself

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

// Sorts all rows as one, and then stably by row. For that each value carries its row in the bits above
// `value_limit`. They fit, since rows * value_limit is below 2^31.
template <class Key>
void sort_rows_together(Stream stream, Pairs<Key>& pairs, Pairs<Key>& spare, Index rows, Index length, int bits,
                        Index value_limit, SortScratch scratch) {
    const Index n = rows * length;
    const int low = bit_width(value_limit - 1);
    const int high = low + bit_width(rows - 1);
    Index* unsorted = pairs.values;
    for_each(stream, n, [=] POLYFIX_HD(Index i) { unsorted[i] |= i / length << low; });
    if (sort_all(stream, pairs, spare, n, 0, bits, scratch)) std::swap(pairs, spare);
    if (sort_all(stream, pairs.by_value(), spare.by_value(), n, low, high, scratch)) std::swap(pairs, spare);
    Index* sorted = pairs.values;
    for_each(stream, n, [=] POLYFIX_HD(Index i) { sorted[i] &= (1u << low) - 1; });
}

template <class Key>
class RowSorter {
public:
    RowSorter(Arena& arena, Index rows, Index length)
        : pairs_{arena.take<Key>(rows * length), arena.take<Index>(rows * length)},
          spare_{arena.take<Key>(rows * length), arena.take<Index>(rows * length)},
          scratch_(arena, rows * length),
          value_limit_(length) {}

    // Where the input goes, and where the result is. Sorting moves it.
    Pairs<Key> pairs() const { return pairs_; }

    // Sorts by the low `bits` of the keys, whose other bits are zero. The rows may be shorter than the constructor's
    // `length`, and each value is below that length.
    void sort(Stream stream, Index rows, Index length, int bits) {
        const auto fills = [=](Index tile) { return length > tile / 3 && length <= tile; };
        const bool few_tiles = length <= kLongestMergedRow && rows * ceil_div(length, kSortTile) <= kMostMergedTiles;
        if (few_tiles || fills(kSortTile)) {
            sort_tiles<kSortTile>(stream, pairs_, rows, length, bits);
            merge(stream, rows, length, kSortTile);
        } else if (fills(kLongTile)) {
            sort_tiles<kLongTile>(stream, pairs_, rows, length, bits);
        } else if (length <= kLongestUntiledRow) {
            merge(stream, rows, length, 1);
        } else if (rows > 1 && length < kShortestSeparateRow) {
            sort_rows_together(stream, pairs_, spare_, rows, length, bits, value_limit_, scratch_);
        } else {
            bool moved = false;  // the same for every row, as it depends only on the length and the bits
            for (Index row = 0; row < rows; ++row) {
                moved = sort_all(stream, pairs_ + row * length, spare_ + row * length, length, 0, bits, scratch_);
            }
            if (moved) std::swap(pairs_, spare_);
        }
    }

private:
    static constexpr Index kLongTile = (32 << 10) / sizeof(Key);  // the keys must fit a block's shared memory

    // Merges each row's sorted runs of `run` pairs into one.
    void merge(Stream stream, Index rows, Index length, Index run) {
        for (; run < length; run *= kMergeWays) {
            merge_runs(stream, pairs_, spare_, rows, length, run);
            std::swap(pairs_, spare_);
        }
    }

    Pairs<Key> pairs_, spare_;
    SortScratch scratch_;
    Index value_limit_;
};

}  // namespace polyfix
