// Takes a plugin through the calls that TensorRT makes when it stores, loads and runs an engine, so that the
// adapter's run-time half can be checked on the host back end. adapter_checks.py calls it.
#include <NvInferRuntime.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "polyfix_kernels.h"
#include "registry_slots.h"

using namespace nvinfer1;

extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count);

namespace {

IPluginCreatorV3One* find_creator(const char* name) {
    int32_t count = 0;
    IPluginCreatorInterface* const* creators = getCreators(count);
    for (int32_t i = 0; i < count; ++i) {
        auto* creator = static_cast<IPluginCreatorV3One*>(creators[i]);
        if (std::strcmp(creator->getPluginName(), name) == 0) return creator;
    }
    return nullptr;
}

IPluginV3OneRuntime* runtime_of(IPluginV3& plugin) {
    return static_cast<IPluginV3OneRuntime*>(plugin.getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

// Here a tensor's type is TensorRT's DataType.
struct Bindings {
    std::vector<PluginTensorDesc> descs;
    std::vector<DynamicPluginTensorDesc> ranges;
    std::vector<void*> data;

    Bindings(const polyfix_tensor* tensors, int32_t count) {
        for (const polyfix_tensor* tensor = tensors; tensor != tensors + count; ++tensor) {
            Dims dims{tensor->rank, {}};
            std::copy_n(tensor->dims, tensor->rank, dims.d);
            descs.push_back({dims, DataType(tensor->type), TensorFormat::kLINEAR, 1.0f});
            ranges.push_back({descs.back(), dims, dims, dims});
            data.push_back(const_cast<void*>(tensor->data));
        }
    }
};

// In the Itanium ABI, a pointer to a virtual function holds 1 plus the function's offset in the table.
template <class Method>
int slot_of(Method method) {
    size_t offset;
    std::memcpy(&offset, &method, sizeof offset);
    return int(offset / sizeof(void*));
}

}  // namespace

// Gives NULL, or the name of the step that failed. `version_shift` is added to the engine's stored version, and
// the engine lacks the last `dropped_fields` fields, as one from an earlier library does.
extern "C" POLYFIX_API const char* drive_plugin(const char* name, const PluginField* fields, int32_t field_count,
                                                const polyfix_tensor* input_tensors, int32_t input_count,
                                                const polyfix_tensor* output_tensors, int32_t output_count,
                                                int32_t version_shift, int32_t dropped_fields) {
    IPluginCreatorV3One* creator = find_creator(name);
    if (!creator) return "find";
    const PluginFieldCollection attributes{field_count, fields};
    std::unique_ptr<IPluginV3> built(creator->createPlugin(name, &attributes, TensorRTPhase::kBUILD));
    if (!built) return "create";

    const Bindings in(input_tensors, input_count), out(output_tensors, output_count);
    auto* build = static_cast<IPluginV3OneBuild*>(built->getCapabilityInterface(PluginCapabilityType::kBUILD));
    if (build->getNbOutputs() != output_count) return "count outputs";
    const size_t bytes = build->getWorkspaceSize(in.ranges.data(), input_count, out.ranges.data(), output_count);
    std::vector<char> workspace(bytes);

    const PluginFieldCollection* serialized = runtime_of(*built)->getFieldsToSerialize();
    std::vector<PluginField> stored(serialized->fields, serialized->fields + serialized->nbFields);
    const int32_t version = *static_cast<const int32_t*>(stored[0].data) + version_shift;
    stored[0].data = &version;
    const PluginFieldCollection engine{serialized->nbFields - dropped_fields, stored.data()};
    std::unique_ptr<IPluginV3> loaded(creator->createPlugin(name, &engine, TensorRTPhase::kRUNTIME));
    if (!loaded) return "load";
    std::unique_ptr<IPluginV3> attached(runtime_of(*loaded)->attachToContext(nullptr));
    built.reset();
    loaded.reset();

    IPluginV3OneRuntime* runtime = runtime_of(*attached);
    if (runtime->onShapeChange(in.descs.data(), input_count, out.descs.data(), output_count)) return "change shapes";
    const bool failed =
        runtime->enqueue(in.descs.data(), out.descs.data(), in.data.data(), out.data.data(), workspace.data(), nullptr);
    return failed ? "enqueue" : nullptr;
}

extern "C" POLYFIX_API bool registry_slots_match_headers() {
    using Creator = IPluginCreatorInterface;
    bool (IPluginRegistry::*add)(Creator&, const char*) noexcept = &IPluginRegistry::registerCreator;
    bool (IPluginRegistry::*remove)(const Creator&) noexcept = &IPluginRegistry::deregisterCreator;
    const auto slots = polyfix::adapter::slots_of(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR);
    return slots && slots->register_creator == slot_of(add) && slots->deregister_creator == slot_of(remove) &&
           slots->get_all_creators == slot_of(&IPluginRegistry::getAllCreators);
}
