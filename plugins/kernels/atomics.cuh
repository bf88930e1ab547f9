// Atomic updates. The host back end runs one thread at a time, so there they are plain updates.
#pragma once

#include <cstring>
#include <type_traits>

#include "common.cuh"

namespace polyfix {

struct alignas(16) Float4 {
    float x, y, z, w;
};

// The type that CUDA's atomics take for T's bits. Integer sums and products wrap in it.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned int>;

template <class To, class From>
POLYFIX_HD To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Replaces *target with update(*target). An update that changes nothing, as most maxima do, costs only a load.
template <class T, class Update>
POLYFIX_HD void atomic_update(T* target, Update update) {
#ifdef __CUDA_ARCH__
    auto* bits = reinterpret_cast<Bits<T>*>(target);
    Bits<T> seen = __ldcg(bits);
    while (true) {
        const Bits<T> expected = seen;
        const Bits<T> wanted = bit_cast<Bits<T>>(T(update(bit_cast<T>(expected))));
        if (wanted == expected) return;
        seen = atomicCAS(bits, expected, wanted);
        if (seen == expected) return;
    }
#else
    *target = update(*target);
#endif
}

template <class T>
POLYFIX_HD void atomic_add(T* target, T value) {
    using Sum = std::conditional_t<std::is_integral_v<T>, Bits<T>, T>;
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<Sum*>(target), Sum(value));
#else
    *target = T(Sum(*target) + Sum(value));
#endif
}

POLYFIX_HD inline void atomic_add(Float4* target, Float4 value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    atomicAdd(reinterpret_cast<float4*>(target), make_float4(value.x, value.y, value.z, value.w));
#else
    atomic_add(&target->x, value.x);
    atomic_add(&target->y, value.y);
    atomic_add(&target->z, value.z);
    atomic_add(&target->w, value.w);
#endif
}

POLYFIX_HD inline void atomic_set_bit(uint32_t* words, Index bit) {
#ifdef __CUDA_ARCH__
    atomicOr(&words[bit / 32], 1u << bit % 32);
#else
    words[bit / 32] |= 1u << bit % 32;
#endif
}

POLYFIX_HD inline bool test_bit(const uint32_t* words, Index bit) { return words[bit / 32] >> bit % 32 & 1; }

}  // namespace polyfix
