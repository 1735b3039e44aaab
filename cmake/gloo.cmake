# Only jobs of several processes load this library, so nobody else needs Gloo, to build or to run.
# Gloo is compiled into it, because devices/gloo/sockets.cpp has to stand between Gloo and the C library.
find_path(GLOO_SOURCE gloo/transport/tcp/listener.cc PATHS /usr/local/src/gloo NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
if(NOT GLOO_SOURCE)
  message(STATUS "Without Gloo's source (scripts/fetch-gloo, or -DGLOO_SOURCE=...), hotforge runs in one process only.")
  return()
endif()

set(GLOO_VERSION_MAJOR 0)
set(GLOO_VERSION_MINOR 5)
set(GLOO_VERSION_PATCH 0)
set(GLOO_HAVE_TRANSPORT_TCP 1)
configure_file(${GLOO_SOURCE}/gloo/config.h.in gloo/gloo/config.h)

# The TCP transport and the rendezvous. hotforge has collectives of its own.
file(GLOB gloo_sources ${GLOO_SOURCE}/gloo/transport/*.cc ${GLOO_SOURCE}/gloo/transport/tcp/*.cc)
foreach(name context common/linux common/logging common/utils rendezvous/context rendezvous/store)
  list(APPEND gloo_sources ${GLOO_SOURCE}/gloo/${name}.cc)
endforeach()
add_library(gloo STATIC ${gloo_sources})
target_include_directories(gloo SYSTEM PUBLIC ${GLOO_SOURCE} ${CMAKE_CURRENT_BINARY_DIR}/gloo)
# Its headers count on <array> and <cstdint> coming with others.
target_compile_options(gloo PRIVATE -w "SHELL:-include array" "SHELL:-include cstdint")
set_target_properties(gloo PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)

add_library(hotforge_gloo MODULE devices/gloo/sockets.cpp devices/gloo/transport.cpp)
target_include_directories(hotforge_gloo PRIVATE .)
target_link_libraries(hotforge_gloo PRIVATE gloo Threads::Threads)
target_link_options(hotforge_gloo PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/devices/gloo/exports.map
                    LINKER:--wrap=socket,--wrap=accept,--wrap=close,--gc-sections,-z,defs)
set_target_properties(hotforge_gloo PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(hotforge_plugin hotforge_gloo)
