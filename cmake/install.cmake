include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set_target_properties(hotforge_plugin PROPERTIES EXPORT_NAME hotforge)
set(version_file ${PROJECT_BINARY_DIR}/hotforge-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)

# The libraries, the headers and the CMake package. Further arguments go to each install().
function(install_package name libraries headers package)
  install(TARGETS hotforge_plugin EXPORT ${name} LIBRARY DESTINATION ${libraries} ${ARGN} INCLUDES DESTINATION ${headers})
  if(TARGET hotforge_gloo)
    install(TARGETS hotforge_gloo LIBRARY DESTINATION ${libraries} ${ARGN})
  endif()
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/hotforge DESTINATION ${headers} ${ARGN})
  install(EXPORT ${name} NAMESPACE hotforge:: FILE hotforge-config.cmake DESTINATION ${package} ${ARGN})
  install(FILES ${version_file} DESTINATION ${package} ${ARGN})
endfunction()

# In the wheel, the Python package's folder is the prefix, and the command is a Python script.
install_package(hotforge_wheel hotforge hotforge/include hotforge/cmake COMPONENT python EXCLUDE_FROM_ALL)

install_package(hotforge ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_LIBDIR}/cmake/hotforge)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE to_library)
set_target_properties(hotforge_command PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
install(TARGETS hotforge_command)
