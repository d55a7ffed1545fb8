# A project that uses the installed core.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C)

find_package(ggml 1.0 REQUIRED)
add_executable(product product.c)
target_link_libraries(product PRIVATE ggml::ggml)
