# Defines polyfix_plugins with the same kernel source compiled as plain C++. Only CUDA's headers are used.
enable_language(CUDA)
set(POLYFIX_CUDA_INCLUDE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
list(TRANSFORM POLYFIX_CUDA_INCLUDE APPEND /cccl OUTPUT_VARIABLE cccl_include)

add_library(polyfix_plugins SHARED kernels/kernels.cu)
set_source_files_properties(kernels/kernels.cu PROPERTIES LANGUAGE CXX)
target_include_directories(polyfix_plugins SYSTEM PRIVATE ${POLYFIX_CUDA_INCLUDE} ${cccl_include})
target_compile_definitions(polyfix_plugins PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)

# Thrust itself binds references to null, so that one check is off.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=null -fno-sanitize-recover=all)
target_compile_options(polyfix_plugins PRIVATE -O1 -g1 -ffp-contract=off -fno-strict-aliasing ${sanitizers})
target_link_options(polyfix_plugins PRIVATE ${sanitizers})
