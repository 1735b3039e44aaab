cmake_minimum_required(VERSION 3.24)
project(hotforge_examples LANGUAGES CXX)

find_package(hotforge REQUIRED)

foreach(example network train custom_pass)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE hotforge::hotforge)
endforeach()
