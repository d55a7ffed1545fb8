cmake_minimum_required(VERSION 3.21)
project(ggml_tests LANGUAGES C)

add_subdirectory(../../vendor/ggml ggml)
enable_testing()

foreach(name test_api test_backends test_kernels test_training)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE ggml)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Werror)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
