cmake_minimum_required(VERSION 3.26)
project(ggml_cy LANGUAGES C)

# A toolchain for another platform names that platform's Python in TARGET_PYTHON. Ours then only runs Cython.
if(TARGET_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
endif()

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_subdirectory(vendor/ggml EXCLUDE_FROM_ALL)

file(GLOB cython_sources CONFIGURE_DEPENDS src/*.pyx src/*/*.pxi src/*.pxd)
add_custom_command(
  OUTPUT _core.c
  COMMAND Python::Interpreter -m cython --module-name ggml_cy._core -o _core.c
    -I ${CMAKE_CURRENT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/src/_core.pyx
  DEPENDS ${cython_sources}
  VERBATIM)
add_custom_target(cython DEPENDS _core.c) # which need not wait for the core

set(binding ${CMAKE_CURRENT_BINARY_DIR}/_core.c)
if(NOT TARGET_PYTHON)
  python_add_library(_core MODULE WITH_SOABI USE_SABI 3.11 ${binding})
elseif(WIN32)
  add_library(_core MODULE ${binding})
  set_target_properties(_core PROPERTIES PREFIX "" SUFFIX .pyd)
  target_include_directories(_core SYSTEM PRIVATE ${TARGET_PYTHON}/include)
  target_link_libraries(_core PRIVATE ${TARGET_PYTHON}/libs/python3.lib)
else()
  add_library(_core SHARED ${binding}) # Zig cannot link a macOS bundle, and Python loads either
  set_target_properties(_core PROPERTIES PREFIX "" SUFFIX .abi3.so)
  target_include_directories(_core SYSTEM PRIVATE ${TARGET_PYTHON}/include/python3.11)
  target_link_options(_core PRIVATE $<$<BOOL:${APPLE}>:LINKER:-undefined,dynamic_lookup>)
endif()
if(TARGET_PYTHON)
  target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
endif()
add_dependencies(_core cython)
target_link_libraries(_core PRIVATE ggml)
# The binding's time goes on calls into Python. More optimisation makes it no faster, and its build twice as long.
target_compile_options(_core PRIVATE -O1
  "$<$<C_COMPILER_ID:GNU>:-fno-inline-functions-called-once;-fno-tree-pta;-fno-tree-dse;-fno-dse>")
target_compile_definitions(_core PRIVATE CYTHON_INLINE=)

if(MINGW)
  target_compile_definitions(_core PRIVATE MS_WIN64) # Python's headers set it only for MSVC
  target_link_options(_core PRIVATE $<$<C_COMPILER_ID:GNU>:-static>) # so that it needs none of MinGW's DLLs
endif()

# Only the init symbol is exported, so the extension can share a process with any other ggml. Elsewhere, hidden
# visibility is enough for that.
if(NOT APPLE AND NOT WIN32)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/exports.map "{ global: PyInit__core; local: *; };")
  target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()

install(TARGETS _core DESTINATION ggml_cy)
get_property(modules TARGET ggml PROPERTY GGML_MODULES)
install(PROGRAMS ${modules} DESTINATION ggml_cy)
