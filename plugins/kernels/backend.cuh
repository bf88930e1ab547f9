// The primitives that the operators are written in. nvcc gets them from CUB; any other compiler gets them from
// Thrust's host back end, which is how the operators' own source runs under AddressSanitizer.
//
//   for_each(stream, n, f)                   f(i) for each i below n, in any order
//   for_each_block<Shared, Threads>(stream, n, f)
//                                            f(block, shared) for n blocks of cooperating threads
//   zero(stream, pointer, bytes)
//   select(stream, scratch, rows, length, totals, pick, emit)
//                                            pick(row, i) for each element, then emit(row, i, Selection) for each;
//                                            totals[row], unless totals is null, gets the number picked
//   sort_tiles(stream, pairs, rows, length, bits)
//                                            stably sorts each run of kSortTile pairs in each row
//   sort_all(stream, pairs, spare, n, bits, scratch)
//                                            stably sorts n pairs; true if the result is in `spare`
#pragma once

#include "arena.cuh"
#include "common.cuh"

namespace polyfix {

using Stream = void*;

// Block code must work for any number of threads: the host runs it with one.
struct Block {
    Index index, thread, threads;

    POLYFIX_HD void sync() const {
#ifdef __CUDA_ARCH__
        __syncthreads();
#endif
    }

    // Synchronizes, and tells whether any thread's condition holds.
    POLYFIX_HD bool any(bool condition) const {
#ifdef __CUDA_ARCH__
        return __syncthreads_or(condition);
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
            words[i / 32] = (i % 32 ? words[i / 32] : 0) | uint32_t(test(i)) << i % 32;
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

constexpr Index kSortTile = 2048;

template <class Key>
struct Pairs {
    Key* keys;
    Index* values;

    Pairs operator+(size_t offset) const { return {keys + offset, values + offset}; }
};

// CUB's own size query needs a GPU, and engines are built without one, so this is an upper bound: a radix sort
// keeps 1 KiB for each tile of several thousand keys, and a few histograms. CUB refuses to run on too little.
struct SortScratch {
    size_t bytes;
    char* data;

    SortScratch(Arena& arena, Index n) : bytes(size_t(n) + (256 << 10)), data(arena.take<char>(bytes)) {}
};

}  // namespace polyfix

#ifdef __CUDACC__
#include "backend_cuda.cuh"
#else
#include "backend_host.cuh"
#endif
