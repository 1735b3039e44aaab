# The runtime of compiled libraries, as one object that needs only the C library. It holds what it uses of the C++
# library, with every symbol but its entries made local, so that a C compiler can link it and nothing clashes.
string(REPLACE . _ release ${PROJECT_VERSION})
target_compile_definitions(hotforge_standalone PRIVATE HOTFORGE_RELEASE="${release}")
target_compile_definitions(hotforge_aot PRIVATE HOTFORGE_RELEASE="${release}" HOTFORGE_VERSION="${PROJECT_VERSION}")

set(runtime_object ${CMAKE_CURRENT_BINARY_DIR}/standalone_runtime.o)
set(runtime_layers hotforge_standalone hotforge_exec hotforge_library hotforge_kernel hotforge_ir hotforge_support)
list(TRANSFORM runtime_layers REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE runtime_archives)
set(runtime_entries load run run_in sized_run sized_run_in rare)
list(TRANSFORM runtime_entries PREPEND -Wl,--undefined=hotforge_standalone_${release}_)
set(for_target $<$<BOOL:${CMAKE_CXX_COMPILER_TARGET}>:--target=${CMAKE_CXX_COMPILER_TARGET}>)
add_custom_command(OUTPUT ${runtime_object}
                   COMMAND ${CMAKE_CXX_COMPILER} ${for_target} -r -nostdlib -fuse-ld=bfd
                           -Wl,--gc-sections,--force-group-allocation,--strip-debug ${runtime_entries}
                           ${runtime_archives} -l:libstdc++.a -o ${runtime_object}
                   COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=hotforge_standalone_* ${runtime_object}
                   COMMAND ${CMAKE_OBJCOPY} --strip-unneeded --wildcard --keep-symbol=hotforge_standalone_* ${runtime_object}
                   DEPENDS ${runtime_layers} COMMAND_EXPAND_LISTS VERBATIM)
set_source_files_properties(aot/runtime_object.cpp PROPERTIES OBJECT_DEPENDS ${runtime_object}
                            COMPILE_DEFINITIONS HOTFORGE_RUNTIME_OBJECT="${runtime_object}")
