# Defines polyfix_plugins with the kernels compiled for GPUs.
set(POLYFIX_ARCHITECTURES "" CACHE STRING "GPU architectures, such as 89 or native; empty means sm_75 to sm_120")

enable_language(CUDA)
set(POLYFIX_CUDA_INCLUDE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

# Machine code also runs on later minor versions (sm_80 on 8.6 and 8.9), and PTX serves the rest.
if(POLYFIX_ARCHITECTURES)
    set(architectures ${POLYFIX_ARCHITECTURES})
elseif(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
    set(architectures 75-real 80-real 90)
else()
    set(architectures 75-real 80-real 90 100-real 120-real)
endif()
# A Jetson runs only machine code for its own version, and Orin's is 8.7.
if(NOT POLYFIX_ARCHITECTURES AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    list(APPEND architectures 87-real)
endif()
message(STATUS "CUDA architectures: ${architectures}")

add_library(polyfix_plugins SHARED kernels/kernels.cu)
set_target_properties(polyfix_plugins PROPERTIES CUDA_ARCHITECTURES "${architectures}" CUDA_RUNTIME_LIBRARY Static)

# --fmad=false: NonMaxSuppression must round as ONNX Runtime does.
target_compile_options(polyfix_plugins PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda --fmad=false --threads=0>)
