// The primitives of backend.cuh on a GPU.
#pragma once

#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/util_device.cuh>

namespace polyfix {

constexpr Index kThreads = 256;

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw Error{cudaGetErrorString(status)};
}

// From sm_90 a kernel is launched while the one before it still runs, which hides the gap between them.
// So every kernel that launch() starts must call this before it touches memory.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <class... Args>
void launch(Stream stream, void (*kernel)(Args...), Index blocks, Index threads, Args... args) {
    if (blocks == 0) return;
    int compiled_for = 0;  // not the GPU's own version: older code on a newer GPU does not wait
    check(cub::PtxVersion(compiled_for));
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{blocks, threads, 0, cudaStream_t(stream), &early, compiled_for >= 900 ? 1u : 0u};
    check(cudaLaunchKernelEx(&config, kernel, args...));
}

template <class F>
__global__ void __launch_bounds__(kThreads) for_each_kernel(Index n, F f) {
    await_previous_kernel();
    for (Index i = blockIdx.x * kThreads + threadIdx.x; i < n; i += gridDim.x * kThreads) f(i);
}

template <class F>
void for_each(Stream stream, Index n, F f) {
    constexpr Index kMaxBlocks = 8192;
    launch(stream, for_each_kernel<F>, lesser(ceil_div(n, kThreads), kMaxBlocks), kThreads, n, f);
}

template <class Shared, int Threads, class F>
__global__ void __launch_bounds__(Threads) block_kernel(F f) {
    __shared__ Shared shared;
    await_previous_kernel();
    f(Block{blockIdx.x, threadIdx.x, Threads}, shared);
}

template <class Shared, int Threads, class F>
void for_each_block(Stream stream, Index n, F f) {
    launch(stream, block_kernel<Shared, Threads, F>, n, Threads, f);
}

template <int Threads>
struct BlockSum {
    using Scan = cub::BlockScan<Index, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
    typename Scan::TempStorage storage;

    POLYFIX_HD Sums scan([[maybe_unused]] Block block, [[maybe_unused]] Index value) {
        Sums sums{};
#ifdef __CUDA_ARCH__
        Scan(storage).ExclusiveSum(value, sums.before, sums.total);
        block.sync();  // before the storage is used again
#endif
        return sums;
    }
};

inline void zero(Stream stream, void* pointer, size_t bytes) {
    check(cudaMemsetAsync(pointer, 0, bytes, cudaStream_t(stream)));
}

// select() is built from CUB's block scan and reduction. cub::DeviceSelect has no rows, and gives the total only
// after it has written, whereas NonZero's layout depends on the total. Both take two launches.
struct Spans {
    Index length, span_length, per_row;

    __device__ Index row() const { return blockIdx.x / per_row; }
    __device__ Index span() const { return blockIdx.x % per_row; }
    __device__ Index begin() const { return span() * span_length; }
    __device__ Index end() const { return lesser(begin() + span_length, length); }
    __device__ Index first_mark() const { return row() * ceil_div(length, 32); }
};

template <class Pick>
__global__ void __launch_bounds__(kThreads) mark_kernel(Spans spans, SelectScratch scratch, Pick pick) {
    using Reduce = cub::BlockReduce<Index, kThreads>;
    __shared__ typename Reduce::TempStorage storage;
    constexpr Index kItems = kSelectStep / kThreads;
    await_previous_kernel();
    const Index row = spans.row();
    const Index end = spans.end();
    uint32_t* marks = scratch.marks + spans.first_mark();

    Index total = 0;
    for (Index start = spans.begin(); start < end; start += kSelectStep) {
        // Clamping the index, where a branch would do, keeps all of a thread's loads in flight together.
        bool picked[kItems];
        POLYFIX_UNROLL
        for (Index item = 0; item < kItems; ++item) {
            const Index i = start + item * kThreads + threadIdx.x;
            picked[item] = pick(row, lesser(i, end - 1)) & (i < end);
        }
        POLYFIX_UNROLL
        for (Index item = 0; item < kItems; ++item) {
            const Index i = start + item * kThreads + threadIdx.x;
            const uint32_t word = __ballot_sync(~0u, picked[item]);
            if (i % 32 == 0 && i < end) marks[i / 32] = word;
            total += picked[item];
        }
    }
    total = Reduce(storage).Sum(total);
    if (threadIdx.x == 0) scratch.span_totals[blockIdx.x] = total;
}

template <class Emit>
__global__ void __launch_bounds__(kThreads) emit_kernel(Spans spans, SelectScratch scratch, int32_t* totals,
                                                        Emit emit) {
    using Scan = cub::BlockScan<Index, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage storage[3];
    __shared__ uint32_t words[kThreads];
    __shared__ Index offsets[kThreads];
    await_previous_kernel();
    const Index row = spans.row();
    const Index end = spans.end();
    const uint32_t* marks = scratch.marks + spans.first_mark();

    Index my_before = 0, my_total = 0;
    for (Index span = threadIdx.x; span < spans.per_row; span += kThreads) {
        const Index picked = scratch.span_totals[row * spans.per_row + span];
        my_total += picked;
        if (span < spans.span()) my_before += picked;
    }
    // A scan, unlike a reduction, gives its aggregate to every thread.
    Index before, total;
    Scan(storage[0]).InclusiveSum(my_before, my_before, before);
    Scan(storage[1]).InclusiveSum(my_total, my_total, total);
    if (totals && spans.span() == 0 && threadIdx.x == 0) totals[row] = int32_t(total);

    for (Index start = spans.begin(); start < end; start += 32 * kThreads) {
        const Index n = lesser(32 * kThreads, end - start);
        const uint32_t word = 32 * threadIdx.x < n ? marks[start / 32 + threadIdx.x] : 0;
        Index offset, picked;
        Scan(storage[2]).ExclusiveSum(count_bits(word), offset, picked);
        words[threadIdx.x] = word;
        offsets[threadIdx.x] = before + offset;
        before += picked;
        __syncthreads();
        for (Index i = threadIdx.x; i < n; i += kThreads) {
            const uint32_t bits = words[i / 32];
            const Index rank = offsets[i / 32] + count_bits_below(bits, i % 32);
            emit(row, start + i, Selection{bool(bits >> i % 32 & 1), rank, total});
        }
        __syncthreads();
    }
}

template <class Pick, class Emit>
void select(Stream stream, SelectScratch scratch, Index rows, Index length, int32_t* totals, Pick pick, Emit emit) {
    const Index span_length = greater(ceil_div(length, kSelectStep * kMaxSpans), 1u) * kSelectStep;
    const Spans spans{length, span_length, greater(ceil_div(length, span_length), 1u)};
    launch(stream, mark_kernel<Pick>, rows * spans.per_row, kThreads, spans, scratch, pick);
    launch(stream, emit_kernel<Emit>, rows * spans.per_row, kThreads, spans, scratch, totals, emit);
}

constexpr int kSortThreads = 512;
constexpr int kSortRadixBits = 4;

template <Index Tile, class Key>
__global__ void __launch_bounds__(kSortThreads) sort_tiles_kernel(Pairs<Key> pairs, Index length, int bits) {
    constexpr int kItems = Tile / kSortThreads;
    using Sort = cub::BlockRadixSort<Key, kSortThreads, kItems, Index, kSortRadixBits>;
    __shared__ typename Sort::TempStorage storage;
    await_previous_kernel();
    const Index tiles = ceil_div(length, Tile);
    const Index start = blockIdx.x % tiles * Tile;
    const Index first = blockIdx.x / tiles * length + start;
    const int n = lesser(Tile, length - start);

    // The sort is stable, so the padding stays behind real keys of the same value.
    Key keys[kItems];
    Index values[kItems];
    cub::LoadDirectBlocked(threadIdx.x, pairs.keys + first, keys, n, ~Key(0));
    cub::LoadDirectBlocked(threadIdx.x, pairs.values + first, values, n, Index(0));
    Sort(storage).SortBlockedToStriped(keys, values, 0, bits);
    cub::StoreDirectStriped<kSortThreads>(threadIdx.x, pairs.keys + first, keys, n);
    cub::StoreDirectStriped<kSortThreads>(threadIdx.x, pairs.values + first, values, n);
}

template <Index Tile, class Key>
void sort_tiles(Stream stream, Pairs<Key> pairs, Index rows, Index length, int bits) {
    launch(stream, sort_tiles_kernel<Tile, Key>, rows * ceil_div(length, Tile), kSortThreads, pairs, length, bits);
}

template <class Key, class Value>
bool sort_all(Stream stream, Pairs<Key, Value> pairs, Pairs<Key, Value> spare, Index n, int low, int high,
              SortScratch scratch) {
    cub::DoubleBuffer<Key> keys(pairs.keys, spare.keys);
    cub::DoubleBuffer<Value> values(pairs.values, spare.values);
    check(cub::DeviceRadixSort::SortPairs(scratch.data, scratch.bytes, keys, values, int(n), low, high,
                                          cudaStream_t(stream)));
    return keys.Current() == spare.keys;
}

template <class Item, class Less>
void sort_by(Stream stream, Item* items, Index n, Less less, SortScratch scratch) {
    check(cub::DeviceMergeSort::StableSortKeys(scratch.data, scratch.bytes, items, n, less, cudaStream_t(stream)));
}

}  // namespace polyfix
