# Builds that scripts/sanitize asks for. Each compiles some folders of src/ again, with a sanitizer, and takes the rest
# from the ordinary build: instrumenting the SIMD loops and LLVM's headers would double the time.
function(sanitized_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SANITIZE;FOLDERS;SOURCES")
  foreach(folder ${arg_FOLDERS})
    file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
    list(APPEND arg_SOURCES ${files})
  endforeach()
  list(JOIN arg_SANITIZE , sanitizers)
  add_executable(${name} EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O1 -gline-tables-only -UNDEBUG -D_GLIBCXX_ASSERTIONS -fsanitize=${sanitizers}
                                         -fno-sanitize-recover=all)
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${name} PRIVATE harness hotforge_onnx)
  # clang-tidy reads each file once, as the ordinary build does.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

sanitized_executable(fuzz_readers SANITIZE fuzzer address undefined
                     FOLDERS support ir import passes partition kernel schedule onnx onnx/ops
                     SOURCES fuzz_readers.cpp mutate_protobuf.cpp ../../src/pjrt/protos.cpp ../../src/pjrt/serialized.cpp
                             ../../src/runtime/disk_cache.cpp)
target_link_options(fuzz_readers PRIVATE LINKER:--wrap=mmap)

sanitized_executable(race_tests SANITIZE thread
                     FOLDERS support exec runtime devices
                     SOURCES ../runtime/tiers_test.cpp ../runtime/threads_test.cpp ../support/thread_pool_test.cpp
                             ../runtime/sections_test.cpp ../devices/devices_test.cpp ../harness/run.cpp
                             ../../src/pjrt/buffers.cpp ../../src/pjrt/call_queue.cpp ../../src/pjrt/events.cpp
                             ../../src/pjrt/execute.cpp)
target_link_libraries(race_tests PRIVATE GTest::gmock GTest::gtest_main)

add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL fuzz_readers.cpp mutate_protobuf.cpp)
target_link_libraries(fuzz_sources PRIVATE harness hotforge_onnx)
