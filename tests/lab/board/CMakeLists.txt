# Takes the place of ggml-cuda's own. Like that, it needs the compiler, the toolkit's parts and an architecture.
foreach (part include/cuda_runtime.h include/cublas_v2.h include/nvml.h lib64/stubs/libcuda.so)
    if (NOT EXISTS "${CUDAToolkit_ROOT}/${part}")
        message(FATAL_ERROR "CUDA Toolkit not found: it has no ${part}")
    endif()
endforeach()

string(REGEX REPLACE "-real$" "" architecture "${CMAKE_CUDA_ARCHITECTURES}")
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" "-arch=sm_${architecture}" COMMAND_ERROR_IS_FATAL ANY)

ggml_add_backend_library(ggml-cuda backend.cpp)
target_link_libraries(ggml-cuda PRIVATE ggml-cpu)
target_compile_definitions(ggml-cuda PRIVATE TOOLKIT="${CUDAToolkit_ROOT}")
