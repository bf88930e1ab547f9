// The two ways into TensorRT's plugin registry, neither of which links to TensorRT.
//
// trtexec --dynamicPlugins and IPluginRegistry::loadLibrary call getCreators. trtexec --staticPlugins and
// Polygraphy's --plugins only open the library, so it also registers itself as it loads.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "plugin.h"
#include "registry_slots.h"

namespace polyfix::adapter {
namespace {

using nvinfer1::IPluginCreatorInterface;
using nvinfer1::IPluginRegistry;

// Never destroyed: a registry may use them while the process exits.
const std::vector<IPluginCreatorInterface*>& creators() {
    static const auto* all = [] {
        auto* list = new std::vector<IPluginCreatorInterface*>;
        for (const Operator& op : operators()) list->push_back(new Creator(op));
        return list;
    }();
    return *all;
}

struct Registry {
    IPluginRegistry* registry;
    Slots slots;

    template <class Result, class... Arguments>
    Result call(int slot, Arguments... arguments) const {
        using Method = Result (*)(IPluginRegistry*, Arguments...);
        return (*reinterpret_cast<Method**>(registry))[slot](registry, arguments...);
    }

    // Asked first, because TensorRT logs an error on adding a creator that it has or removing one that it lacks.
    bool has(IPluginCreatorInterface* creator) const {
        int32_t count = 0;
        const auto all = call<IPluginCreatorInterface* const*>(slots.get_all_creators, &count);
        return all && std::find(all, all + count, creator) != all + count;
    }

    void add(IPluginCreatorInterface* creator) const {
        if (!has(creator)) call<bool>(slots.register_creator, creator, Creator::kNamespace);
    }

    void remove(IPluginCreatorInterface* creator) const {
        if (has(creator)) call<bool>(slots.deregister_creator, creator);
    }
};

bool is_tensorrt(const char* path) {
    const char* slash = std::strrchr(path, '/');
    const std::string name = slash ? slash + 1 : path;
    for (const char* prefix : {"libnvinfer.so", "libnvinfer_lean.so", "libtensorrt_rtx.so"}) {
        if (name.rfind(prefix, 0) == 0) return true;
    }
    return false;
}

// Python opens TensorRT privately, so its symbols cannot be looked up globally.
std::vector<std::string> loaded_tensorrt_libraries() {
    std::vector<std::string> paths;
    const auto collect = [](dl_phdr_info* info, size_t, void* found) {
        if (is_tensorrt(info->dlpi_name)) static_cast<std::vector<std::string>*>(found)->push_back(info->dlpi_name);
        return 0;
    };
    dl_iterate_phdr(collect, &paths);
    return paths;
}

template <class Function>
Function* symbol(void* library, const char* name) {
    return reinterpret_cast<Function*>(dlsym(library, name));
}

std::optional<Registry> registry_of(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_LAZY);
    if (!library) return std::nullopt;
    const auto major = symbol<int32_t()>(library, "getInferLibMajorVersion");
    const auto minor = symbol<int32_t()>(library, "getInferLibMinorVersion");
    const auto registry = symbol<IPluginRegistry*()>(library, "getPluginRegistry");
    const auto slots = major && minor ? slots_of(major(), minor()) : std::nullopt;
    if (slots && registry && registry()) return Registry{registry(), *slots};
    std::fprintf(stderr, "[polyfix] Cannot self-register with this version of %s; load the plugins with "
                         "trtexec --dynamicPlugins or IPluginRegistry::loadLibrary\n", path.c_str());
    return std::nullopt;
}

// A TensorRT from pip is not on the loader's path, so only Python can find it. Does nothing outside Python.
void import_tensorrt() {
    const auto is_initialized = symbol<int()>(RTLD_DEFAULT, "Py_IsInitialized");
    if (!is_initialized || !is_initialized()) return;
    const int lock = symbol<int()>(RTLD_DEFAULT, "PyGILState_Ensure")();
    if (!symbol<void*(const char*)>(RTLD_DEFAULT, "PyImport_ImportModule")("tensorrt")) {
        symbol<void()>(RTLD_DEFAULT, "PyErr_Clear")();
    }
    symbol<void(int)>(RTLD_DEFAULT, "PyGILState_Release")(lock);
}

// Polygraphy opens plugin libraries before it imports TensorRT, so the one that it will use has to be loaded here.
std::vector<Registry> find_registries() {
    if (loaded_tensorrt_libraries().empty()) {
        import_tensorrt();
        dlopen("libtensorrt_rtx.so", RTLD_LAZY);
    }
    std::vector<std::string> paths = loaded_tensorrt_libraries();
    if (paths.empty()) paths = {"libnvinfer.so.11", "libnvinfer.so.10"};
    std::vector<Registry> registries;
    for (const std::string& path : paths) {
        if (const auto registry = registry_of(path)) registries.push_back(*registry);
    }
    return registries;
}

}  // namespace

// Registers the plugins with each TensorRT in the process, and gives their number. It runs as the library loads;
// call it again if TensorRT was loaded later.
extern "C" POLYFIX_API int32_t polyfix_register_plugins() {
    const std::vector<Registry> registries = find_registries();
    for (const Registry& registry : registries) {
        for (IPluginCreatorInterface* creator : creators()) registry.add(creator);
    }
    return int32_t(registries.size());
}

// The caller registers what this returns. A duplicate makes it fail, so ours are withdrawn first.
extern "C" POLYFIX_API IPluginCreatorInterface* const* getCreators(int32_t& count) {
    for (const Registry& registry : find_registries()) {
        for (IPluginCreatorInterface* creator : creators()) registry.remove(creator);
    }
    count = int32_t(creators().size());
    return creators().data();
}

// TensorRT requires the symbol. Errors go to stderr.
extern "C" POLYFIX_API void setLoggerFinder(nvinfer1::ILoggerFinder*) {}

[[maybe_unused]] static const int32_t registered_on_load = polyfix_register_plugins();

}  // namespace polyfix::adapter
