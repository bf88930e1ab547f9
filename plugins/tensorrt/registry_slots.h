// Where IPluginRegistry's methods are in its virtual table.
#pragma once

#include <cstdint>
#include <optional>

namespace polyfix::adapter {

// TensorRT 11 dropped four virtual functions from IPluginRegistry, so a call through the other version's header
// lands on the wrong one. Going by the running version's slots lets one build serve 10, 11 and RTX.
struct Slots {
    int register_creator, get_all_creators, deregister_creator;
};
constexpr Slots kSlots10{12, 13, 15};
constexpr Slots kSlots11{8, 9, 11};

inline std::optional<Slots> slots_of(int32_t major, int32_t minor) {
    if (major == 10) return kSlots10;
    if (major == 11 || (major == 1 && minor >= 7)) return kSlots11;  // 1 is TensorRT-RTX
    return std::nullopt;
}

}  // namespace polyfix::adapter
