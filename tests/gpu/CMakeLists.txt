# build/tests/gpu/nvidia holds the stand-in under the names of NVIDIA's three libraries.
find_library(BOOST_CONTEXT boost_context)
require_found(BOOST_CONTEXT libboost-context-dev)
file(GLOB stand_in_sources CONFIGURE_DEPENDS stand_in/*.cpp)
add_library(cuda_stand_in MODULE ${stand_in_sources})
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_stand_in PRIVATE ${BOOST_CONTEXT})
target_compile_definitions(cuda_stand_in PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                           DEVICE_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/stand_in/device.h")
set_target_properties(cuda_stand_in PROPERTIES CXX_VISIBILITY_PRESET default)
set(nvidia ${CMAKE_CURRENT_BINARY_DIR}/nvidia)
file(MAKE_DIRECTORY ${nvidia})
foreach(name libcuda.so.1 libnvrtc.so.12 libnvrtc.so.13 libcublasLt.so.12 libcublasLt.so.13)
  file(CREATE_LINK ../libcuda_stand_in.so ${nvidia}/${name} SYMBOLIC)
endforeach()

add_test(NAME emulated_cuda COMMAND hotforge_tests --gtest_brief=1 --gtest_filter=GpuPrograms.*)
set_tests_properties(emulated_cuda PROPERTIES ENVIRONMENT "TEST_DEVICE=cuda;SEEDS=60;LD_LIBRARY_PATH=${nvidia}")

# hotforge and the stand-in share their declarations, so those are compared with NVIDIA's where the toolkit is there.
find_path(CUDA_INCLUDE cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE)
  add_library(check_cuda_abi OBJECT check_cuda_abi.cpp)
  target_include_directories(check_cuda_abi PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(check_cuda_abi SYSTEM PRIVATE ${CUDA_INCLUDE})
endif()
