// TopK: a stable sort of each line. Where the input is large and K leaves out enough, only the K winners are sorted.
#pragma once

#include "sort.cuh"
#include "winners.cuh"

namespace polyfix {

// Up to this many elements, in one line or in all, the launches of a spread search cost more than they save.
constexpr Index kMostUnspread = 131072;
// From here on, one block for each line keeps the GPU as busy as a spread search does.
constexpr Index kManyLines = 32;
// A shorter line takes less work to sort than its histograms do to clear and add up.
constexpr Index kShortestSearchedLine = 256;
// From here on, a line has enough keys for the largest block.
constexpr Index kLongLine = 16384;

template <class Key>
struct TopKBuffers {
    RowSorter<Key> sorter;
    SelectScratch scratch;
    KeySearch<Key>* searches;

    TopKBuffers(Arena& arena, AxisView view)
        : sorter(arena, view.lines(), view.length),
          scratch(arena, view.lines(), view.length),
          searches(arena.take<KeySearch<Key>>(view.length > kMostUnspread ? view.lines() : 0)) {}
};

// Fills the sorter with the pairs that may win, and gives their number in each line.
template <class Word>
Index gather_candidates(Stream stream, LineKeys<Word> keys, Index k, const TopKBuffers<KeyOf<Word>>& buffers) {
    const Index lines = keys.view.lines();
    const Index length = keys.view.length;
    const auto pairs = buffers.sorter.pairs();
    if (length > kMostUnspread && lines < kManyLines) {
        if (k <= kLongestMergedRow || k <= length / 4) {
            gather_spread(stream, keys, k, pairs, buffers.searches, buffers.scratch);
            return k;
        }
    } else if (lines * length > kMostUnspread && length >= kShortestSearchedLine && k <= length / 4 * 3) {
        (length < kLongLine ? gather_by_line<256, Word> : gather_by_line<1024, Word>)(stream, keys, k, pairs);
        return k;
    }
    for_each(stream, lines * length, [=] POLYFIX_HD(Index i) {
        pairs.keys[i] = keys(i / length, i % length);
        pairs.values[i] = i % length;
    });
    return length;
}

template <class Word>
size_t topk_workspace(const Tensor& x, int axis) {
    return measure<TopKBuffers<KeyOf<Word>>>(view_along(x, axis));
}

template <class Word>
void topk(const Tensor& x, int64_t requested, int axis, bool largest, Word* values, int64_t* indices, Arena& arena,
          Stream stream) {
    const AxisView view = view_along(x, axis);
    require(requested >= 0 && requested <= view.length, "K must be between 0 and the length of the axis");
    const Index k = Index(requested);
    if (k == 0 || view.lines() == 0) return;
    TopKBuffers<KeyOf<Word>> buffers(arena, view);
    const LineKeys<Word> keys{static_cast<const Word*>(x.data), view, Ordering<Word>(x.type, largest)};

    const Index candidates = gather_candidates(stream, keys, k, buffers);
    buffers.sorter.sort(stream, view.lines(), candidates, Ordering<Word>::kBits);

    const auto sorted = buffers.sorter.pairs();
    for_each(stream, view.lines() * k, [=] POLYFIX_HD(Index i) {
        const Index line = i / k;
        const Index from = line * candidates + i % k;
        const Index to = view.resized(k).offset(line, i % k);
        const Index index = sorted.values[from];
        values[to] = keys.ordering.restore(sorted.keys[from], keys.data + view.offset(line, index));
        indices[to] = index;
    });
}

}  // namespace polyfix
