// TopK: a stable sort of each line. Where K is a small part of a long line, a radix search first finds the K-th
// key, and only the K winners are sorted.
#pragma once

#include "atomics.cuh"
#include "ordering.cuh"
#include "sort.cuh"
#include "tensor.cuh"

namespace polyfix {

constexpr int kDigitBits = 11;
constexpr Index kBins = 1 << kDigitBits;
constexpr Index kBinsPerGroup = 32;

// Up to here the launches of the search cost more than sorting everything.
constexpr Index kLongestUnsearchedLine = 131072;

// The state of one line's search for its K-th key. All zeros is the starting state.
template <class Key>
struct KeySearch {
    Key prefix;  // the digits found so far
    Index below;  // keys that are smaller in those digits
    Index histogram[kBins];
};

template <class Key>
struct TopKBuffers {
    RowSorter<Key> sorter;
    SelectScratch scratch;
    KeySearch<Key>* searches;

    TopKBuffers(Arena& arena, AxisView view)
        : sorter(arena, view.lines(), view.length),
          scratch(arena, view.lines(), view.length),
          searches(arena.take<KeySearch<Key>>(view.length > kLongestUnsearchedLine ? view.lines() : 0)) {}
};

template <class Word>
struct LineKeys {
    const Word* data;
    AxisView view;
    Ordering<Word> ordering;

    POLYFIX_HD KeyOf<Word> operator()(Index line, Index i) const { return ordering.key(data[view.offset(line, i)]); }
};

struct SharedHistogram {
    Index bins[kBins];
    Index groups[kBins / kBinsPerGroup];
};

// Counts the digit in bits [low, high) of the keys that match the prefix.
template <class Word>
void count_digits(Stream stream, LineKeys<Word> keys, KeySearch<KeyOf<Word>>* searches, int low, int high) {
    using Key = KeyOf<Word>;
    constexpr Index kLoads = 8;
    constexpr Index kCountThreads = 512;
    constexpr Index kCountBlocks = 256;
    const Index length = keys.view.length;
    const Index parts = lesser(ceil_div(length, kLoads * kCountThreads), ceil_div(kCountBlocks, keys.view.lines()));
    const Key bins = Key(1) << (high - low);

    const auto count = [=] POLYFIX_HD(Block block, SharedHistogram& shared) {
        const Index line = block.index / parts;
        const Key prefix = searches[line].prefix;
        block.for_each(kBins, [&](Index bin) { shared.bins[bin] = 0; });
        block.sync();
        const Index stride = parts * block.threads;
        for (Index i = block.index % parts * block.threads + block.thread; i < length; i += kLoads * stride) {
            Key digits[kLoads];
            POLYFIX_UNROLL
            for (Index j = 0; j < kLoads; ++j) {
                digits[j] = (keys(line, lesser(i + j * stride, length - 1)) ^ prefix) >> low;
            }
            POLYFIX_UNROLL
            for (Index j = 0; j < kLoads; ++j) {
                if (i + j * stride < length && digits[j] < bins) atomic_add(&shared.bins[digits[j]], 1u);
            }
        }
        block.sync();
        block.for_each(kBins, [&](Index bin) {
            if (shared.bins[bin]) atomic_add(&searches[line].histogram[bin], shared.bins[bin]);
        });
    };
    for_each_block<SharedHistogram, kCountThreads>(stream, keys.view.lines() * parts, count);
}

// Extends the prefix by the digit whose bin holds the K-th key, and empties the histogram.
template <class Key>
void choose_digit(Stream stream, KeySearch<Key>* searches, Index lines, Index k, int low) {
    for_each_block<SharedHistogram, 1024>(stream, lines, [=] POLYFIX_HD(Block block, SharedHistogram& shared) {
        KeySearch<Key>& search = searches[block.index];
        block.for_each(kBins, [&](Index bin) { shared.bins[bin] = search.histogram[bin]; });
        block.for_each(kBins, [&](Index bin) { search.histogram[bin] = 0; });
        block.sync();
        block.for_each(kBins / kBinsPerGroup, [&](Index group) {
            Index sum = 0;
            for (Index j = 0; j < kBinsPerGroup; ++j) {
                sum += shared.bins[group * kBinsPerGroup + (group + j) % kBinsPerGroup];  // rotated across banks
            }
            shared.groups[group] = sum;
        });
        block.sync();
        if (block.thread != 0) return;
        Index below = search.below;
        Index group = 0;
        while (below + shared.groups[group] < k) below += shared.groups[group++];
        Index bin = group * kBinsPerGroup;
        while (below + shared.bins[bin] < k) below += shared.bins[bin++];
        search.below = below;
        search.prefix |= Key(bin) << low;
    });
}

// Gives the sorter K pairs a line: the keys below the K-th, then its earliest ties, each in index order.
template <class Word>
void gather_winners(Stream stream, LineKeys<Word> keys, Index k, const TopKBuffers<KeyOf<Word>>& buffers) {
    const Index lines = keys.view.lines();
    const auto searches = buffers.searches;
    const auto pairs = buffers.sorter.pairs();

    zero(stream, searches, lines * sizeof *searches);
    for (int high = Ordering<Word>::kBits; high > 0; high -= kDigitBits) {
        const int low = greater(high - kDigitBits, 0);
        count_digits(stream, keys, searches, low, high);
        choose_digit(stream, searches, lines, k, low);
    }
    for (const bool ties : {false, true}) {
        const auto wins = [=] POLYFIX_HD(Index line, Index i) {
            const auto key = keys(line, i);
            return ties ? key == searches[line].prefix : key < searches[line].prefix;
        };
        const auto append = [=] POLYFIX_HD(Index line, Index i, Selection selection) {
            if (!selection.picked) return;
            const Index place = selection.before + (ties ? searches[line].below : 0);
            if (place >= k) return;
            pairs.keys[line * k + place] = keys(line, i);
            pairs.values[line * k + place] = i;
        };
        select(stream, buffers.scratch, lines, keys.view.length, nullptr, wins, append);
    }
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

    const bool search = view.length > kLongestUnsearchedLine && (k <= kLongestMergedRow || k <= view.length / 4);
    const Index candidates = search ? k : view.length;
    if (search) {
        gather_winners(stream, keys, k, buffers);
    } else {
        const auto pairs = buffers.sorter.pairs();
        for_each(stream, view.lines() * candidates, [=] POLYFIX_HD(Index i) {
            pairs.keys[i] = keys(i / candidates, i % candidates);
            pairs.values[i] = i % candidates;
        });
    }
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
