// The primitives of backend.cuh on host memory, for tests.
#pragma once

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace polyfix {

template <class F>
void for_each(Stream, Index n, F f) {
    thrust::for_each_n(thrust::host, thrust::counting_iterator<Index>(0), n, f);
}

template <class Shared, int Threads, class F>
void for_each_block(Stream, Index n, F f) {
    for (Index index = 0; index < n; ++index) {
        Shared shared;
        std::memset(&shared, 0xA5, sizeof shared);  // as on a GPU, it starts with garbage
        Team::current().run([&](Index thread) { f(Block{index, thread, Team::kSize}, shared); }, index % 2);
    }
}

template <int Threads>
struct BlockSum {
    Sums scan(Block, Index value) { return Team::current().scan(value); }
};

inline void zero(Stream, void* pointer, size_t bytes) { std::memset(pointer, 0, bytes); }

template <class Pick, class Emit>
void select(Stream, SelectScratch, Index rows, Index length, int32_t* totals, Pick pick, Emit emit) {
    for (Index row = 0; row < rows; ++row) {
        std::vector<Index> before(length + 1);
        for (Index i = 0; i < length; ++i) before[i] = pick(row, i);
        thrust::exclusive_scan(thrust::host, before.begin(), before.end(), before.begin());
        if (totals) totals[row] = int32_t(before[length]);
        for (Index i = 0; i < length; ++i) {
            emit(row, i, Selection{before[i + 1] != before[i], before[i], before[length]});
        }
    }
}

template <class Key, class Value>
void sort_bits(Pairs<Key, Value> pairs, Index n, int low, int high) {
    const int above = 8 * sizeof(Key) - high;
    const auto digits = [=](Key key) { return Key(key << above) >> above >> low; };
    thrust::stable_sort_by_key(thrust::host, pairs.keys, pairs.keys + n, pairs.values,
                               [=](Key a, Key b) { return digits(a) < digits(b); });
}

template <Index Tile, class Key>
void sort_tiles(Stream, Pairs<Key> pairs, Index rows, Index length, int bits) {
    for (Index row = 0; row < rows; ++row) {
        for (Index start = 0; start < length; start += Tile) {
            sort_bits(pairs + (row * length + start), lesser(Tile, length - start), 0, bits);
        }
    }
}

// As in CUB, an odd number of 8-bit passes leaves the result in the spare arrays.
template <class Key, class Value>
bool sort_all(Stream, Pairs<Key, Value> pairs, Pairs<Key, Value> spare, Index n, int low, int high, SortScratch) {
    sort_bits(pairs, n, low, high);
    if (ceil_div(high - low, 8) % 2 == 0) return false;
    std::swap_ranges(pairs.keys, pairs.keys + n, spare.keys);
    std::swap_ranges(pairs.values, pairs.values + n, spare.values);
    return true;
}

template <class Item, class Less>
void sort_by(Stream, Item* items, Index n, Less less, SortScratch) {
    std::stable_sort(items, items + n, less);
}

}  // namespace polyfix
