// Errors and integer helpers that every kernel file uses.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define POLYFIX_HD __host__ __device__
#else
#define POLYFIX_HD
#endif

// An array that is indexed at run time moves to slow local memory, so loops over dimensions are unrolled.
#ifdef __CUDA_ARCH__
#define POLYFIX_UNROLL _Pragma("unroll")
#else
#define POLYFIX_UNROLL
#endif

namespace polyfix {

// Sizes stay below 2^31, so an index plus a stride cannot wrap.
using Index = uint32_t;
constexpr int64_t kMaxElements = INT32_MAX;

// Of a value that each thread of a block holds: the sum over the threads before this one, and over all.
struct Sums {
    Index before, total;
};

// Thrown on the host, and turned into a return value at the C interface.
struct Error {
    const char* message;
};

inline void require(bool condition, const char* message) {
    if (!condition) throw Error{message};
}

template <class T>
POLYFIX_HD constexpr T lesser(T a, T b) {
    return b < a ? b : a;
}

template <class T>
POLYFIX_HD constexpr T greater(T a, T b) {
    return a < b ? b : a;
}

POLYFIX_HD constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

POLYFIX_HD inline Index count_bits(uint32_t word) {
#ifdef __CUDA_ARCH__
    return __popc(word);
#else
    return __builtin_popcount(word);
#endif
}

// The set bits of `word` that lie below bit number `bit`.
POLYFIX_HD inline Index count_bits_below(uint32_t word, Index bit) { return count_bits(word & ((1u << bit) - 1)); }

// The number of bits that `value` needs.
inline int bit_width(Index value) { return value ? 32 - __builtin_clz(value) : 0; }

inline bool aligned_to_16(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

}  // namespace polyfix
