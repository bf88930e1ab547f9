// Divides the caller's workspace into arrays.
#pragma once

#include "common.cuh"
#include "polyfix_kernels.h"

#if defined(__SANITIZE_ADDRESS__) && !defined(__CUDACC__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace polyfix {

// An operator takes its arrays in one constructor, which serves both to measure the workspace and to divide it.
// The gaps between arrays are poisoned, so AddressSanitizer sees one array run into the next.
class Arena {
public:
    Arena() = default;  // only measures

    explicit Arena(const polyfix_context& context)
        : base_(static_cast<char*>(context.workspace)), capacity_(base_ ? context.workspace_bytes : 0) {
        require(aligned_to_16(base_), "the workspace must be aligned to 16 bytes");
    }

    Arena(const Arena&) = delete;

    ~Arena() {
        if (base_) ASAN_UNPOISON_MEMORY_REGION(base_, capacity_);
    }

    template <class T>
    T* take(size_t count) {
        const size_t start = used_;
        const size_t bytes = count * sizeof(T);
        used_ += (bytes / kAlignment + 1) * kAlignment;
        require(used_ <= capacity_, "the workspace is too small");
        if (!base_) return nullptr;
        ASAN_POISON_MEMORY_REGION(base_ + start + bytes, used_ - start - bytes);
        return reinterpret_cast<T*>(base_ + start);
    }

    size_t used() const { return used_; }

private:
    static constexpr size_t kAlignment = 256;
    char* base_ = nullptr;
    size_t capacity_ = SIZE_MAX;
    size_t used_ = 0;
};

template <class Buffers, class... Sizes>
size_t measure(Sizes... sizes) {
    Arena arena;
    Buffers buffers(arena, sizes...);
    (void)buffers;
    return arena.used();
}

}  // namespace polyfix
