# The stand-in for NVIDIA's libraries needs their headers. Without them, the tests that use it are skipped.
find_path(CUDA_INCLUDE cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE)
  add_library(fake_cuda MODULE fake_cuda.cpp check_cuda_abi.cpp)
  target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(fake_cuda SYSTEM PRIVATE ${CUDA_INCLUDE})
  target_compile_options(fake_cuda PRIVATE -O1)
  set_target_properties(fake_cuda PROPERTIES CXX_VISIBILITY_PRESET default)
endif()
