# The host back end, and with TensorRT's headers the driver that calls its plugins.
cmake_minimum_required(VERSION 3.22)
project(polyfix_plugin_tests LANGUAGES CXX CUDA)

set(POLYFIX_HOST_BACKEND ON)
add_subdirectory(../../plugins plugins)

if(TensorRT_ROOT)
    add_library(driver SHARED driver.cpp)
    target_compile_features(driver PRIVATE cxx_std_17)
    target_include_directories(driver PRIVATE ../../plugins/tensorrt)
    target_link_libraries(driver PRIVATE polyfix_plugins)
endif()
