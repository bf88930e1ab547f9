// Maps elements to unsigned keys that sort as the elements do, so that two sorts serve every type.
#pragma once

#include <type_traits>

#include "common.cuh"
#include "polyfix_kernels.h"

namespace polyfix {

template <class Word>
using KeyOf = std::conditional_t<sizeof(Word) == 8, uint64_t, uint32_t>;

// Both zeros share a key. So do all NaNs, which rank above infinity.
template <class Word>
class Ordering {
public:
    using Key = KeyOf<Word>;
    static constexpr int kBits = 8 * sizeof(Word);

    explicit Ordering(int32_t type, bool descending = false)
        : sign_(type == POLYFIX_UINT8 || type == POLYFIX_BOOL ? 0 : Key(1) << (kBits - 1)),
          infinity_(infinity_of(type)),
          flip_(descending ? kAll : 0) {}

    POLYFIX_HD bool is_zero(Word word) const { return (word & (infinity_ ? ~sign_ : kAll)) == 0; }

    POLYFIX_HD Key key(Word word) const {
        const Key magnitude = word & ~sign_;
        const Key signed_float = word & sign_ ? sign_ - magnitude : sign_ + magnitude;
        const Key any_float = magnitude > infinity_ ? kAll : signed_float;
        return (infinity_ ? any_float : word ^ sign_) ^ flip_;
    }

    // The element that `key` came from. Only where several share the key is `original` read, which spares
    // a random access for each element.
    POLYFIX_HD Word restore(Key key, const Word* original) const {
        key ^= flip_;
        if (!infinity_) return Word(key ^ sign_);
        if (key == sign_ || key == kAll) return *original;
        return Word(key > sign_ ? key - sign_ : (sign_ - key) | sign_);
    }

private:
    static constexpr Key kAll = Word(~Word(0));

    static Key infinity_of(int32_t type) {
        switch (type) {
            case POLYFIX_FLOAT: return 0x7F800000;
            case POLYFIX_FLOAT16: return 0x7C00;
            case POLYFIX_BFLOAT16: return 0x7F80;
            default: return 0;
        }
    }

    Key sign_;      // 0 for unsigned types
    Key infinity_;  // 0 for integer types
    Key flip_;
};

}  // namespace polyfix
