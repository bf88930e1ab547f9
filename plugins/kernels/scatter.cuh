// ScatterND and ScatterElements with a reduction: copy the data, then apply each update atomically.
// Narrow types are reduced in a 32-bit copy and converted back once, so FP16 sums do not round at every step.
#pragma once

#include "atomics.cuh"
#include "backend.cuh"
#include "tensor.cuh"

namespace polyfix {

template <class T>
using Accumulator = std::conditional_t<(sizeof(T) >= 4), T, std::conditional_t<std::is_integral_v<T>, int32_t, float>>;

constexpr Index kDropped = ~Index(0);

class IndexReader {
public:
    explicit IndexReader(const Tensor& indices) : data_(indices.data), wide_(indices.type == POLYFIX_INT64) {
        require(wide_ || indices.type == POLYFIX_INT32, "indices must be INT32 or INT64");
    }

    // Index number `i` as a position along a dimension of `size`, or kDropped.
    POLYFIX_HD Index position(Index i, Index size) const {
        int64_t index = wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
        if (index < 0) index += size;
        return uint64_t(index) < size ? Index(index) : kDropped;
    }

private:
    const void* data_;
    bool wide_;
};

// Maps an element of ScatterND's updates to its offset in the data.
struct TupleTarget {
    IndexReader indices;
    Index depth;  // indices in a tuple
    Index width;  // elements in the slice that a tuple names
    Index dims[POLYFIX_MAX_RANK] = {};

    TupleTarget(const Tensor& data, const Tensor& tuples, const Tensor& updates) : indices(tuples) {
        volume(tuples);
        require(tuples.rank >= 1 && tuples.dims[tuples.rank - 1] <= data.rank, "indices do not fit the rank of data");
        const int batch_rank = tuples.rank - 1;
        depth = volume(tuples, batch_rank, tuples.rank);
        width = volume(data, depth, data.rank);
        require(updates.rank == batch_rank + data.rank - int(depth), "updates have the wrong rank");
        for (int d = 0; d < updates.rank; ++d) {
            const int64_t expected = d < batch_rank ? tuples.dims[d] : data.dims[d - batch_rank + depth];
            require(updates.dims[d] == expected, "updates have the wrong shape");
        }
        for (Index d = 0; d < depth; ++d) dims[d] = Index(data.dims[d]);
    }

    POLYFIX_HD Index operator()(Index i) const {
        const Index tuple = width == 1 ? i : i / width;
        Index slice = 0;
        POLYFIX_UNROLL
        for (Index d = 0; d < POLYFIX_MAX_RANK; ++d) {
            if (d == depth) break;
            const Index position = indices.position(tuple * depth + d, dims[d]);
            if (position == kDropped) return kDropped;
            slice = slice * dims[d] + position;
        }
        return slice * width + (i - tuple * width);
    }
};

// Maps an element of ScatterElements' updates to its offset in the data.
struct ElementTarget {
    IndexReader indices;
    int rank;
    Index axis_length, axis_stride;
    Index dims[POLYFIX_MAX_RANK] = {};     // of the updates
    Index strides[POLYFIX_MAX_RANK] = {};  // of the data, with 0 for the axis

    ElementTarget(const Tensor& data, const Tensor& positions, const Tensor& updates, int axis)
        : indices(positions), rank(data.rank) {
        axis = resolve_axis(data, axis);
        axis_length = volume(data, axis, axis + 1);
        axis_stride = volume(data, axis + 1, rank);
        require(positions.rank == rank && updates.rank == rank, "data, indices and updates must have the same rank");
        for (int d = 0; d < rank; ++d) {
            require(positions.dims[d] == updates.dims[d], "indices and updates must have the same shape");
            require(d == axis || updates.dims[d] <= data.dims[d], "updates are larger than data");
            dims[d] = Index(updates.dims[d]);
            strides[d] = d == axis ? 0 : volume(data, d + 1, rank);
        }
    }

    POLYFIX_HD Index operator()(Index i) const {
        const Index position = indices.position(i, axis_length);
        Index offset = position * axis_stride;
        if (rank > 1) {
            POLYFIX_UNROLL
            for (int d = POLYFIX_MAX_RANK - 1; d > 0; --d) {
                if (d >= rank) continue;
                offset += i % dims[d] * strides[d];
                i /= dims[d];
            }
        }
        return position == kDropped ? kDropped : offset + i * strides[0];
    }
};

// A NaN on either side of a maximum or minimum wins, as in NumPy.
template <class T>
POLYFIX_HD void reduce_into(T* target, T value, int32_t reduction) {
    if (reduction == POLYFIX_ADD) return atomic_add(target, value);
    atomic_update(target, [=](T current) {
        using Product = std::conditional_t<std::is_integral_v<T>, Bits<T>, T>;
        if (reduction == POLYFIX_MUL) return T(Product(current) * Product(value));
        const bool wins = reduction == POLYFIX_MAX ? value > current : value < current;
        return wins || value != value ? value : current;
    });
}

template <class From, class To>
void convert(Stream stream, const From* from, To* to, Index n) {
    for_each(stream, n, [=] POLYFIX_HD(Index i) { to[i] = To(from[i]); });
}

// Moves 16 bytes a thread where it can.
template <class T>
void copy(Stream stream, const T* from, T* to, Index n) {
    constexpr Index kItems = 16 / sizeof(T);
    if (n % kItems != 0 || !aligned_to_16(from) || !aligned_to_16(to)) return convert(stream, from, to, n);
    convert(stream, reinterpret_cast<const Float4*>(from), reinterpret_cast<Float4*>(to), n / kItems);
}

// Adds FP32 slices four elements at a time, which from sm_90 is one atomic instruction. False if they do not fit.
inline bool add_in_fours(Stream stream, const float* updates, Index n, TupleTarget target, float* output) {
    if (target.width % 4 != 0 || !aligned_to_16(updates) || !aligned_to_16(output)) return false;
    for_each(stream, n / 4, [=] POLYFIX_HD(Index i) {
        const Float4 value = reinterpret_cast<const Float4*>(updates)[i];
        const Index offset = target(4 * i);
        if (offset != kDropped) atomic_add(reinterpret_cast<Float4*>(output + offset), value);
    });
    return true;
}

template <class T, class Target>
void apply_updates(Stream stream, const T* updates, Index n, Target target, int32_t reduction, Accumulator<T>* sums) {
    if constexpr (std::is_same_v<T, float> && std::is_same_v<Target, TupleTarget>) {
        if (reduction == POLYFIX_ADD && add_in_fours(stream, updates, n, target, sums)) return;
    }
    for_each(stream, n, [=] POLYFIX_HD(Index i) {
        const auto value = Accumulator<T>(updates[i]);
        const Index offset = target(i);
        if (offset != kDropped) reduce_into(sums + offset, value, reduction);
    });
}

template <class T>
size_t scatter_workspace(const Tensor& data) {
    Arena arena;
    if (!std::is_same_v<T, Accumulator<T>>) arena.take<Accumulator<T>>(volume(data));
    return arena.used();
}

template <class T, class Target>
void scatter(const Tensor& data, const Tensor& updates, Target target, int32_t reduction, T* output, Arena& arena,
             Stream stream) {
    require(updates.type == data.type, "data and updates must have the same type");
    require(reduction >= POLYFIX_ADD && reduction <= POLYFIX_MIN, "reduction must be add, mul, max or min");
    const Index n = volume(data);
    const Index update_count = volume(updates);
    const T* input = static_cast<const T*>(data.data);
    const T* values = static_cast<const T*>(updates.data);

    if constexpr (std::is_same_v<T, Accumulator<T>>) {
        copy(stream, input, output, n);
        apply_updates(stream, values, update_count, target, reduction, output);
    } else {
        auto* sums = arena.take<Accumulator<T>>(n);
        convert(stream, input, sums, n);
        apply_updates(stream, values, update_count, target, reduction, sums);
        convert(stream, sums, output, n);
    }
}

}  // namespace polyfix
