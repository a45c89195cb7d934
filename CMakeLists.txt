cmake_minimum_required(VERSION 3.21)
project(
  tensord
  VERSION 0.1.0
  DESCRIPTION "A daemon that computes tensor operators for other programs"
  LANGUAGES C)

# As part of another project, only the client library is built.
option(TENSORD_DAEMON "Build the daemon" ${PROJECT_IS_TOP_LEVEL})
option(TENSORD_KERNELS "Build the operators" ${TENSORD_DAEMON})
option(TENSORD_CLIENT "Build libtensord" ON)
option(TENSORD_TOOLS "Build tensorctl, tensord-bench and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TENSORD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_definitions(_GNU_SOURCE TENSORD_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers)
# Integer constants are unnamed enums here, and take part in any arithmetic.
add_compile_options("$<$<C_COMPILER_ID:Clang>:-Wno-enum-float-conversion;-Wno-enum-enum-conversion>")

# Lets TARGET, and whatever links it, write #include "MODULE/header.h". Each module is reached
# through a folder that holds nothing else, so an include against the arrows fails to compile.
function(tensord_include_module target module)
  set(folder ${PROJECT_BINARY_DIR}/modules/${module})
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${module} ${folder}/${module} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${folder}>)
endfunction()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
if(SKBUILD)
  include(deploy/wheel/requirements.cmake)
endif()

add_subdirectory(proto)
if(TENSORD_KERNELS)
  add_subdirectory(kernels)
  add_subdirectory(graph)
endif()
if(TENSORD_DAEMON)
  add_subdirectory(server)
endif()
if(TENSORD_CLIENT)
  add_subdirectory(client)
endif()
if(PROJECT_IS_TOP_LEVEL AND (TENSORD_DAEMON OR TENSORD_CLIENT))
  add_subdirectory(deploy)
endif()
if(TENSORD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
