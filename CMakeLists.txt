cmake_minimum_required(VERSION 3.24)

# The precompiled loops use Clang's vector types and masked loads. CXX is not consulted, because pip's builder sets it
# to the compiler that built Python.
find_program(CMAKE_CXX_COMPILER NAMES clang++-22 clang++ c++)
find_program(CMAKE_C_COMPILER NAMES clang-22 clang cc)

project(hotforge VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 22)
  message(FATAL_ERROR "hotforge needs Clang 22 (the Debian package clang-22). Run scripts/setup, or set CMAKE_CXX_COMPILER.")
endif()

option(HOTFORGE_BUILD_TESTS "Build the C++ tests" OFF)
set(HOTFORGE_PJRT_HEADER "" CACHE FILEPATH "OpenXLA's pjrt_c_api.h, to build the C client test against it")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/dependencies.cmake)

# Contraction is off because every FMA is placed explicitly, before the tiers part. Kernels run with subnormals
# flushed: told nothing, Clang would replace a comparison with zero by a test of the bits.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi
                    -Wno-missing-designated-field-initializers -Wno-deprecated-declarations
                    -ffp-contract=off -fno-math-errno -fno-trapping-math -fdenormal-fp-math=dynamic
                    -ffunction-sections -fdata-sections)

add_subdirectory(src)
include(cmake/install.cmake)
if(HOTFORGE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/gpu)
endif()
