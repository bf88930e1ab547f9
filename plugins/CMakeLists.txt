cmake_minimum_required(VERSION 3.22)
project(polyfix_plugins LANGUAGES CXX)

option(POLYFIX_HOST_BACKEND "Run the kernels on the CPU under AddressSanitizer, for tests" OFF)
set(TensorRT_ROOT "$ENV{TensorRT_ROOT}" CACHE PATH "A folder with TensorRT's include/ below it (10.x or 11.x)")

if(NOT CMAKE_BUILD_TYPE AND NOT POLYFIX_HOST_BACKEND)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

if(POLYFIX_HOST_BACKEND)
    include(cmake/host_backend.cmake)
else()
    include(cmake/cuda_backend.cmake)
endif()
target_include_directories(polyfix_plugins PUBLIC include)
target_compile_options(polyfix_plugins PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)

# nodelete: TensorRT's registry points into the library, so closing it must not unmap it.
target_link_options(polyfix_plugins PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:--no-undefined)

if(TensorRT_ROOT)
    # Debian's packages, and so NVIDIA's containers, put the headers one folder further down.
    find_path(tensorrt_include NvInferRuntime.h PATHS "${TensorRT_ROOT}/include" "${TensorRT_ROOT}"
              PATH_SUFFIXES "${CMAKE_LIBRARY_ARCHITECTURE}" NO_DEFAULT_PATH NO_CACHE)
    if(NOT tensorrt_include)
        message(FATAL_ERROR "TensorRT_ROOT is ${TensorRT_ROOT}, which has no include/NvInferRuntime.h")
    endif()
    message(STATUS "Building the TensorRT adapter on the headers in ${tensorrt_include}")
    target_sources(polyfix_plugins PRIVATE tensorrt/operators.cpp tensorrt/plugin.cpp tensorrt/registration.cpp)
    target_include_directories(polyfix_plugins SYSTEM PUBLIC "${tensorrt_include}" ${POLYFIX_CUDA_INCLUDE})
    target_link_libraries(polyfix_plugins PRIVATE ${CMAKE_DL_LIBS})
else()
    message(WARNING "TensorRT_ROOT is not set, so the library gets the kernels but no TensorRT plugins. "
                    "Pass -DTensorRT_ROOT=DIR, where DIR/include holds TensorRT's headers.")
endif()
