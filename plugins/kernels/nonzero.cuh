// NonZero: select the elements, and write each one's coordinates.
#pragma once

#include "backend.cuh"
#include "ordering.cuh"
#include "tensor.cuh"

namespace polyfix {

struct WriteCoordinates {
    int64_t* indices;
    int rank;
    Index dims[POLYFIX_MAX_RANK];

    POLYFIX_HD void operator()(Index, Index i, Selection selection) const {
        if (!selection.picked || rank == 0) return;
        int64_t* column = indices + selection.before;
        if (rank > 1) {
            POLYFIX_UNROLL
            for (int d = POLYFIX_MAX_RANK - 1; d > 0; --d) {
                if (d >= rank) continue;
                column[size_t(d) * selection.total] = i % dims[d];
                i /= dims[d];
            }
        }
        column[0] = i;
    }
};

inline size_t nonzero_workspace(const Tensor& x) { return measure<SelectScratch>(1u, volume(x)); }

template <class Word>
void nonzero(const Tensor& x, int64_t* indices, int32_t* count, Arena& arena, Stream stream) {
    const Index n = volume(x);
    const Word* data = static_cast<const Word*>(x.data);
    const Ordering<Word> ordering(x.type);
    WriteCoordinates write{indices, x.rank, {}};
    for (int d = 0; d < x.rank; ++d) write.dims[d] = Index(x.dims[d]);

    const auto is_nonzero = [=] POLYFIX_HD(Index, Index i) { return !ordering.is_zero(data[i]); };
    select(stream, SelectScratch(arena, 1, n), 1, n, count, is_nonzero, write);
}

}  // namespace polyfix
