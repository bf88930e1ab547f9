// The primitives of backend.cuh on host memory, for tests.
#pragma once

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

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
        f(Block{index, 0, 1}, shared);
    }
}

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

template <class Key>
void sort_low_bits(Pairs<Key> pairs, Index n, int bits) {
    const int unused = 8 * sizeof(Key) - bits;
    thrust::stable_sort_by_key(thrust::host, pairs.keys, pairs.keys + n, pairs.values,
                               [unused](Key a, Key b) { return Key(a << unused) < Key(b << unused); });
}

template <class Key>
void sort_tiles(Stream, Pairs<Key> pairs, Index rows, Index length, int bits) {
    for (Index row = 0; row < rows; ++row) {
        for (Index start = 0; start < length; start += kSortTile) {
            sort_low_bits(pairs + (row * length + start), lesser(kSortTile, length - start), bits);
        }
    }
}

template <class Key>
bool sort_all(Stream, Pairs<Key> pairs, Pairs<Key>, Index n, int bits, SortScratch) {
    sort_low_bits(pairs, n, bits);
    return false;
}

}  // namespace polyfix
