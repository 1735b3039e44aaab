find_package(GTest REQUIRED)

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp)
add_library(harness STATIC ${harness_sources})
target_include_directories(harness PUBLIC .)
target_compile_definitions(harness PUBLIC TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_precompile_headers(harness REUSE_FROM hotforge_support)
target_link_libraries(harness PUBLIC hotforge_pjrt)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
list(FILTER sources EXCLUDE REGEX /api/[^/]*$)
add_executable(hotforge_tests ${sources})
target_precompile_headers(hotforge_tests PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h <gmock/gmock.h> <random>)
target_compile_options(hotforge_tests PRIVATE -O1)
target_link_libraries(hotforge_tests PRIVATE harness GTest::gmock GTest::gtest_main)
add_test(NAME unit COMMAND hotforge_tests --gtest_brief=1 --gtest_filter=-RandomPrograms.*)
add_test(NAME random_programs COMMAND hotforge_tests --gtest_brief=1 --gtest_filter=RandomPrograms.*)

# These see only the public headers and the shared library.
file(GLOB api_sources CONFIGURE_DEPENDS api/*_test.cpp)
add_executable(api_tests ${api_sources})
add_library(fake_plugin MODULE api/fake_plugin.c)
add_dependencies(api_tests fake_plugin)
target_compile_definitions(api_tests PRIVATE FAKE_PLUGIN="$<TARGET_FILE:fake_plugin>" TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_precompile_headers(api_tests PRIVATE <gmock/gmock.h> <random> <thread>)
target_compile_options(api_tests PRIVATE -O0)
target_link_libraries(api_tests PRIVATE hotforge_plugin GTest::gmock GTest::gtest_main)
add_test(NAME api COMMAND api_tests --gtest_brief=1)
set_tests_properties(api PROPERTIES ENVIRONMENT HOTFORGE_CACHE_DIR=)
add_executable(layers api/layers.cpp)
target_compile_options(layers PRIVATE -O0)
target_link_libraries(layers PRIVATE hotforge_plugin)

# The tests build the examples against an installation. This only tells clang-tidy how to read them.
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/*.cpp)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(examples PRIVATE hotforge_plugin)

add_executable(check_math tools/check_math.cpp)
target_link_libraries(check_math PRIVATE harness mpfr)
add_test(NAME math COMMAND check_math 4099 10000)

add_executable(record_bits EXCLUDE_FROM_ALL tools/record_bits.cpp)
target_link_libraries(record_bits PRIVATE harness)

add_executable(trace_pieces tools/trace_pieces.cpp)
target_link_libraries(trace_pieces PRIVATE hotforge_runtime)

add_executable(compare_readers tools/compare_readers.cpp)
target_link_libraries(compare_readers PRIVATE hotforge_import)

add_executable(pjrt_client pjrt/client.c)
if(HOTFORGE_PJRT_HEADER)
  target_compile_definitions(pjrt_client PRIVATE PJRT_HEADER="${HOTFORGE_PJRT_HEADER}")
else()
  target_compile_definitions(pjrt_client PRIVATE PJRT_HEADER="${PROJECT_SOURCE_DIR}/src/pjrt/abi.h")
endif()
target_link_libraries(pjrt_client PRIVATE ${CMAKE_DL_LIBS})
add_test(NAME pjrt_client COMMAND pjrt_client $<TARGET_FILE:hotforge_plugin>)
set_tests_properties(pjrt_client PROPERTIES ENVIRONMENT "HOTFORGE_CACHE_DIR=;HOTFORGE_TIER=native")

add_subdirectory(sanitized)
