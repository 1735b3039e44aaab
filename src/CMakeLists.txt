# One library for each folder. Each sees only the headers of those it names, which enforces the order of the layers.
function(hotforge_layer name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/ops/*.cpp)
  if(name STREQUAL api)
    # The symbols of an archive would not be exported.
    add_library(hotforge_${name} OBJECT ${sources})
  else()
    add_library(hotforge_${name} STATIC ${sources})
  endif()
  set(view ${CMAKE_CURRENT_BINARY_DIR}/include/${name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  target_include_directories(hotforge_${name} PUBLIC ${view})
  if(name STREQUAL support)
    target_precompile_headers(hotforge_support PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  else()
    target_precompile_headers(hotforge_${name} REUSE_FROM hotforge_support)
  endif()
  list(TRANSFORM ARGN PREPEND hotforge_)
  target_link_libraries(hotforge_${name} PUBLIC ${ARGN})
endfunction()

hotforge_layer(support support)
hotforge_layer(ir ir support)
hotforge_layer(import import ir)
hotforge_layer(passes passes ir)
hotforge_layer(partition partition import passes)
hotforge_layer(kernel kernel ir)
hotforge_layer(library library kernel)
hotforge_layer(schedule schedule library)
hotforge_layer(interpreter backends/interpreter kernel)
hotforge_layer(llvm backends/llvm kernel)
hotforge_layer(gpu backends/gpu kernel)
hotforge_layer(drivers drivers kernel)
hotforge_layer(runtime runtime partition schedule interpreter llvm gpu drivers)
hotforge_layer(devices devices runtime)
hotforge_layer(onnx onnx runtime)
hotforge_layer(pjrt pjrt devices)
hotforge_layer(inspect inspect runtime)
hotforge_layer(api api inspect onnx pjrt)
hotforge_layer(cli cli api)

target_link_libraries(hotforge_support PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# Not every loop has a vector form on every ISA.
target_compile_options(hotforge_interpreter PRIVATE -Wno-pass-failed)
target_compile_options(hotforge_library PRIVATE -Wno-pass-failed)
target_compile_options(hotforge_devices PRIVATE -Wno-pass-failed)
target_include_directories(hotforge_llvm SYSTEM PRIVATE ${LLVM_INCLUDE})
target_link_libraries(hotforge_llvm PRIVATE ${LLVM_LIBRARIES})
target_link_options(hotforge_llvm INTERFACE LINKER:--wrap=arc4random,--undefined=__wrap_arc4random)
target_compile_definitions(hotforge_pjrt PRIVATE HOTFORGE_VERSION="${PROJECT_VERSION}")
target_compile_definitions(hotforge_cli PRIVATE HOTFORGE_VERSION="${PROJECT_VERSION}")
target_include_directories(hotforge_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(hotforge_cli PRIVATE ${MINIZIP_STATIC} ${ZLIB_STATIC})
# Parsing a command line is not worth the time that optimising it takes.
set_source_files_properties(cli/arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

# Static destructors never run (see runtime/exit.cpp), so the process may exit while LLVM compiles.
target_link_options(hotforge_runtime INTERFACE
                    LINKER:--wrap=__cxa_atexit,--undefined=__wrap___cxa_atexit,--build-id,--gc-sections)

# One library is the PJRT plugin, the C++ API and the command, so that an installation holds LLVM once.
add_library(hotforge_plugin SHARED pjrt/entry/exports.cpp pjrt/entry/gpu_exports.cpp pjrt/entry/onnx_exports.cpp)
target_link_libraries(hotforge_plugin PRIVATE hotforge_api hotforge_cli)
target_include_directories(hotforge_plugin INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(hotforge_plugin INTERFACE cxx_std_20)
target_link_options(hotforge_plugin PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/pjrt/entry/exports.map
                    LINKER:--exclude-libs,ALL,-z,defs,-z,nodelete)
set_target_properties(hotforge_plugin PROPERTIES OUTPUT_NAME hotforge_pjrt LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(hotforge_command cli/entry/main.cpp)
target_link_libraries(hotforge_command PRIVATE hotforge_plugin)
set_target_properties(hotforge_command PROPERTIES OUTPUT_NAME hotforge RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(${PROJECT_SOURCE_DIR}/cmake/gloo.cmake)
