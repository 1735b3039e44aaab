include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The wheel holds only the libraries. Its command is a Python script that calls into them.
install(TARGETS hotforge_plugin LIBRARY DESTINATION hotforge COMPONENT python EXCLUDE_FROM_ALL)
if(TARGET hotforge_gloo)
  install(TARGETS hotforge_gloo LIBRARY DESTINATION hotforge COMPONENT python EXCLUDE_FROM_ALL)
  install(TARGETS hotforge_gloo LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE to_library)
set_target_properties(hotforge_command PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
set_target_properties(hotforge_plugin PROPERTIES EXPORT_NAME hotforge)
install(TARGETS hotforge_command)
install(TARGETS hotforge_plugin EXPORT hotforge INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/hotforge TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hotforge)
install(EXPORT hotforge NAMESPACE hotforge:: FILE hotforge-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/hotforge-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/hotforge-config-version.cmake DESTINATION ${package_folder})
