// Picks the K smallest keys of each line. A radix search finds the K-th key, a digit at a time. The winners are then
// the keys below it and its earliest ties, each in index order, so that a stable sort puts lower indices first.
//
// A few long lines are each spread over many blocks, with launches for each digit. Otherwise one block does all the
// work on a line, in one launch.
#pragma once

#include "atomics.cuh"
#include "backend.cuh"
#include "ordering.cuh"
#include "tensor.cuh"

namespace polyfix {

constexpr int kDigitBits = 11;
constexpr Index kBins = 1 << kDigitBits;
constexpr Index kBinsPerGroup = 32;
constexpr Index kLoads = 8;  // that a thread has in flight

// The state of one line's search for its K-th key. All zeros is the starting state.
template <class Key>
struct KeySearch {
    Key prefix;  // the digits found so far
    Index below;  // keys that are smaller in those digits
    Index histogram[kBins];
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

// Adds to `bins` the digit in bits [low, high) of every `stride`-th key from `first` on, if it matches the prefix.
template <class Word>
POLYFIX_HD void tally(LineKeys<Word> keys, Index line, Index first, Index stride, KeyOf<Word> prefix, int low, int high,
                      Index* bins) {
    using Key = KeyOf<Word>;
    const Index length = keys.view.length;
    const Key bin_count = Key(1) << (high - low);
    for (Index i = first; i < length; i += kLoads * stride) {
        Key digits[kLoads];
        POLYFIX_UNROLL
        for (Index j = 0; j < kLoads; ++j) digits[j] = (keys(line, lesser(i + j * stride, length - 1)) ^ prefix) >> low;
        POLYFIX_UNROLL
        for (Index j = 0; j < kLoads; ++j) {
            if (i + j * stride < length && digits[j] < bin_count) atomic_add(&bins[digits[j]], 1u);
        }
    }
}

// Fills each line's histogram with the next digit of the keys that match its prefix.
template <class Word>
void count_digits(Stream stream, LineKeys<Word> keys, KeySearch<KeyOf<Word>>* searches, int low, int high) {
    using Key = KeyOf<Word>;
    constexpr Index kCountThreads = 512;
    constexpr Index kCountBlocks = 256;
    const Index length = keys.view.length;
    const Index parts = lesser(ceil_div(length, kLoads * kCountThreads), ceil_div(kCountBlocks, keys.view.lines()));

    const auto count = [=] POLYFIX_HD(Block block, SharedHistogram& shared) {
        const Index line = block.index / parts;
        const Key prefix = searches[line].prefix;
        block.for_each(kBins, [&](Index bin) { shared.bins[bin] = 0; });
        block.sync();
        const Index first = block.index % parts * block.threads + block.thread;
        tally(keys, line, first, parts * block.threads, prefix, low, high, shared.bins);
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

// Writes K pairs a line, with many blocks for each line.
template <class Word>
void gather_spread(Stream stream, LineKeys<Word> keys, Index k, Pairs<KeyOf<Word>> pairs,
                   KeySearch<KeyOf<Word>>* searches, SelectScratch scratch) {
    const Index lines = keys.view.lines();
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
        select(stream, scratch, lines, keys.view.length, nullptr, wins, append);
    }
}

template <int Threads>
struct LineSearch {
    Index bins[kBins];
    BlockSum<Threads> sum;
    Index digit, below;  // what the thread that finds the K-th key's bin tells the others
};

template <class Key>
struct Cut {
    Key key;      // the K-th
    Index below;  // keys that are smaller
};

// Every thread gets the result.
template <class Word, int Threads>
POLYFIX_HD Cut<KeyOf<Word>> find_cut(Block block, LineSearch<Threads>& shared, LineKeys<Word> keys, Index k) {
    const Index share = ceil_div(kBins, block.threads);
    const Index first = block.thread * share;
    const Index last = lesser(first + share, Index(kBins));
    Cut<KeyOf<Word>> cut{0, 0};
    for (int high = Ordering<Word>::kBits; high > 0; high -= kDigitBits) {
        const int low = greater(high - kDigitBits, 0);
        block.for_each(kBins, [&](Index bin) { shared.bins[bin] = 0; });
        block.sync();
        tally(keys, block.index, block.thread, block.threads, cut.key, low, high, shared.bins);
        block.sync();

        Index mine = 0;
        for (Index bin = first; bin < last; ++bin) mine += shared.bins[bin];
        Index below = cut.below + shared.sum.scan(block, mine).before;
        if (below < k && k <= below + mine) {  // true in exactly one thread
            Index bin = first;
            while (below + shared.bins[bin] < k) below += shared.bins[bin++];
            shared.digit = bin;
            shared.below = below;
        }
        block.sync();
        cut = {cut.key | KeyOf<Word>(shared.digit) << low, shared.below};
    }
    return cut;
}

// Each thread takes kLoads neighbouring keys at a time. One scan counts both kinds of winner: keys below the cut in
// the low 16 bits, and ties in the high ones.
template <class Word, int Threads>
POLYFIX_HD void write_winners(Block block, BlockSum<Threads>& sum, LineKeys<Word> keys, Index k, Cut<KeyOf<Word>> cut,
                              Pairs<KeyOf<Word>> pairs) {
    static_assert(kLoads * Threads < (1 << 16));
    const Index line = block.index;
    const Index length = keys.view.length;
    Index smaller_start = 0, ties_start = cut.below;
    for (Index start = 0; start < length; start += kLoads * block.threads) {
        const Index first = start + kLoads * block.thread;
        KeyOf<Word> mine[kLoads];
        Index counts = 0;
        POLYFIX_UNROLL
        for (Index j = 0; j < kLoads; ++j) {
            mine[j] = keys(line, lesser(first + j, length - 1));
            counts += (first + j < length) * (Index(mine[j] < cut.key) | Index(mine[j] == cut.key) << 16);
        }
        const Sums sums = sum.scan(block, counts);
        Index next_smaller = smaller_start + (sums.before & 0xFFFF);
        Index next_tie = ties_start + (sums.before >> 16);
        POLYFIX_UNROLL
        for (Index j = 0; j < kLoads; ++j) {
            if (first + j >= length || mine[j] > cut.key) continue;
            const Index place = mine[j] < cut.key ? next_smaller++ : next_tie++;
            if (place >= k) continue;
            pairs.keys[line * k + place] = mine[j];
            pairs.values[line * k + place] = first + j;
        }
        smaller_start += sums.total & 0xFFFF;
        ties_start += sums.total >> 16;
    }
}

// Writes K pairs a line, with one block for each line.
template <int Threads, class Word>
void gather_by_line(Stream stream, LineKeys<Word> keys, Index k, Pairs<KeyOf<Word>> pairs) {
    using Shared = LineSearch<Threads>;
    for_each_block<Shared, Threads>(stream, keys.view.lines(), [=] POLYFIX_HD(Block block, Shared& shared) {
        write_winners(block, shared.sum, keys, k, find_cut(block, shared, keys, k), pairs);
    });
}

}  // namespace polyfix
