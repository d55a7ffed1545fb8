cmake_minimum_required(VERSION 3.26)
project(ggml_cy LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_subdirectory(vendor/ggml EXCLUDE_FROM_ALL)

file(GLOB cython_sources CONFIGURE_DEPENDS src/*.pyx src/*.pxi src/*.pxd)
add_custom_command(
  OUTPUT _core.c
  COMMAND Python::Interpreter -m cython --module-name ggml_cy._core -o _core.c ${CMAKE_CURRENT_SOURCE_DIR}/src/_core.pyx
  DEPENDS ${cython_sources}
  VERBATIM)

python_add_library(_core MODULE WITH_SOABI USE_SABI 3.11 ${CMAKE_CURRENT_BINARY_DIR}/_core.c)
target_link_libraries(_core PRIVATE ggml)
target_compile_options(_core PRIVATE -O2)

# Only the init symbol is exported, so the extension can share a process with any other ggml.
if(APPLE)
  target_link_options(_core PRIVATE LINKER:-exported_symbol,_PyInit__core)
elseif(MINGW)
  target_compile_definitions(_core PRIVATE MS_WIN64) # Python's headers set it only for MSVC
  target_link_options(_core PRIVATE -static) # so that it needs none of MinGW's DLLs
else()
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/exports.map "{ global: PyInit__core; local: *; };")
  target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()

install(TARGETS _core DESTINATION ggml_cy)
get_property(modules TARGET ggml PROPERTY GGML_MODULES)
install(PROGRAMS ${modules} DESTINATION ggml_cy)
