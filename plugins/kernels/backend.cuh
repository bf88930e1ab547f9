// The primitives that the operators are written in. nvcc gets them from CUB; any other compiler gets them from
// Thrust's host back end, which is how the operators' own source runs under AddressSanitizer.
//
//   for_each(stream, n, f)                   f(i) for each i below n, in any order
//   for_each_block<Shared, Threads>(stream, n, f)
//                                            f(block, shared) for n blocks of cooperating threads
//   BlockSum<Threads>                        a member of Shared, whose scan(block, value) synchronizes and gives Sums
//   zero(stream, pointer, bytes)
//   select(stream, scratch, rows, length, totals, pick, emit)
//                                            pick(row, i) for each element, then emit(row, i, Selection) for each;
//                                            totals[row], unless totals is null, gets the number picked
//   sort_tiles<Tile>(stream, pairs, rows, length, bits)
//                                            stably sorts each run of Tile pairs in each row
//   sort_all(stream, pairs, spare, n, low, high, scratch)
//                                            stably sorts n pairs by bits [low, high) of their keys; true if the
//                                            result is in `spare`
//   sort_by(stream, items, n, less, scratch) stably sorts n items in place, by comparing them
#pragma once

#include "arena.cuh"
#include "common.cuh"

#ifndef __CUDACC__
#include "host_team.h"
#endif

namespace polyfix {

using Stream = void*;

// Block code must work for any number of threads: the host runs it with a few, which take turns.
struct Block {
    Index index, thread, threads;

    POLYFIX_HD void sync() const {
#ifdef __CUDA_ARCH__
        __syncthreads();
#elif !defined(__CUDACC__)
        Team::current().wait();
#endif
    }

    // Synchronizes, and tells whether any thread's condition holds.
    POLYFIX_HD bool any(bool condition) const {
#ifdef __CUDA_ARCH__
        return __syncthreads_or(condition);
#elif !defined(__CUDACC__)
        return Team::current().scan(condition).total != 0;
#else
        return condition;
#endif
    }

    template <class F>
    POLYFIX_HD void for_each(Index n, F f) const {
        for (Index i = thread; i < n; i += threads) f(i);
    }

    // Sets bit i of `words` to test(i), for each i below n, which is a multiple of 32.
    template <class Test>
    POLYFIX_HD void pack_bits(Index n, uint32_t* words, Test test) const {
        for (Index i = thread; i < n; i += threads) {
#ifdef __CUDA_ARCH__
            const uint32_t word = __ballot_sync(~0u, test(i));
            if (i % 32 == 0) words[i / 32] = word;
#else
            words[i / 32] = (words[i / 32] & ~(1u << i % 32)) | uint32_t(test(i)) << i % 32;
#endif
        }
    }
};

struct Selection {
    bool picked;
    Index before;  // picked elements earlier in the row
    Index total;   // picked elements in the row
};

// A row is cut into spans, one for each block.
constexpr Index kSelectStep = 1024;
constexpr Index kMaxSpans = 1024;

struct SelectScratch {
    uint32_t* marks;  // a bit for each element
    Index* span_totals;

    SelectScratch(Arena& arena, Index rows, Index length)
        : marks(arena.take<uint32_t>(size_t(rows) * ceil_div(length, 32))),
          span_totals(arena.take<Index>(size_t(rows) * lesser(length / kSelectStep + 1, kMaxSpans))) {}
};

template <class Key, class Value = Index>
struct Pairs {
    Key* keys;
    Value* values;

    Pairs operator+(size_t offset) const { return {keys + offset, values + offset}; }
    Pairs<Value, Key> by_value() const { return {values, keys}; }
};

// CUB's own size query needs a GPU, and engines are built without one, so this is an upper bound: a radix sort
// keeps 1 KiB for each tile of several thousand keys, and a few histograms. A merge sort keeps a copy of the items, and
// an offset for each tile. CUB refuses to run on too little.
struct SortScratch {
    size_t bytes;
    char* data;

    SortScratch(Arena& arena, Index n, size_t copied_item_bytes = 0)
        : bytes(n * (copied_item_bytes + 1) + (256 << 10)), data(arena.take<char>(bytes)) {}
};

}  // namespace polyfix

#ifdef __CUDACC__
#include "backend_cuda.cuh"
#else
#include "backend_host.cuh"
#endif
