cmake_minimum_required(VERSION 3.21)
project(ggml_tests LANGUAGES C)

option(USE_LIBFUZZER "Link the fuzz targets with libFuzzer, not with a program that replays files" OFF)

add_subdirectory(../../vendor/ggml ggml)
add_compile_options(-Wall -Wextra -Werror)
link_libraries(ggml)

foreach(name test_api test_backends test_kernels test_threads test_training)
  add_executable(${name} ${name}.c)
endforeach()

foreach(name fuzz_gguf fuzz_saved_graph)
  add_executable(${name} ${name}.c $<$<NOT:$<BOOL:${USE_LIBFUZZER}>>:replay.c>)
  target_link_options(${name} PRIVATE $<$<BOOL:${USE_LIBFUZZER}>:-fsanitize=fuzzer>)
endforeach()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(test_linux test_linux.c)
  target_include_directories(test_linux PRIVATE ../../vendor/ggml/src)
  target_compile_definitions(test_linux PRIVATE _GNU_SOURCE)
  add_executable(test_allocations test_allocations.c)
  foreach(function calloc realloc posix_memalign free pthread_create)
    target_link_options(test_allocations PRIVATE LINKER:--wrap=${function})
  endforeach()
endif()
