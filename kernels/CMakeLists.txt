set(TENSORD_ISAS baseline avx2 avx512 CACHE STRING "The x86 instruction sets to build, narrowest first")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TENSORD_ISAS baseline CACHE STRING "The one set that other processors have" FORCE)
endif()
# Some of the sanitizers' checks keep vectors out of registers. In the micro-kernel that makes a
# product a hundred times slower, and a test of a long job too long.
set(TENSORD_VECTOR_FLAGS "" CACHE STRING "More compiler flags for vector code")
set(TENSORD_MICRO_KERNEL_FLAGS "" CACHE STRING "And more for the micro-kernel")
set_source_files_properties(gemm/gemm.c gemm/int16.c gemm/int16_dot.c gemm/int8_dot.c
                            PROPERTIES COMPILE_OPTIONS "${TENSORD_MICRO_KERNEL_FLAGS}")
# On x86, gcc does not otherwise interleave the unrolled copies of a polynomial.
set_source_files_properties(
  elementwise/unary.c PROPERTIES COMPILE_OPTIONS
                                 "$<$<C_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure;--param=sched-pressure-algorithm=2>")
option(TENSORD_LOWER_AVX512 "Build the 64-byte kernels from AVX2 instructions, to test them" OFF)

set(baseline_options -DVECTOR_BYTES=16)
set(avx2_options -DVECTOR_BYTES=32 -mavx2 -mfma)
if(TENSORD_LOWER_AVX512)
  set(avx512_options -DVECTOR_BYTES=64 -mavx2 -mfma -Wno-psabi)
else()
  set(avx512_options -DVECTOR_BYTES=64 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()

foreach(isa IN LISTS TENSORD_ISAS)
  add_library(isa_${isa} INTERFACE)
  target_compile_options(isa_${isa} INTERFACE ${${isa}_options} ${TENSORD_VECTOR_FLAGS})
endforeach()

# A result must not depend on what the compiler chose to contract.
add_compile_options(-ffp-contract=off -fno-math-errno)

# An instruction set that is not built borrows the next narrower one, or else the narrowest.
list(GET TENSORD_ISAS 0 built)
foreach(isa baseline avx2 avx512)
  if(isa IN_LIST TENSORD_ISAS)
    set(built ${isa})
  endif()
  list(APPEND built_isas -DBUILT_FOR_${isa}=${built})
endforeach()

# The preprocessor expands the operator table into a list of builds.
execute_process(
  COMMAND ${CMAKE_C_COMPILER} -E -P -x c -I${PROJECT_SOURCE_DIR} ${built_isas} list_builds.in
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  OUTPUT_VARIABLE builds COMMAND_ERROR_IS_FATAL ANY)
file(GLOB tables CONFIGURE_DEPENDS *.def */*.def)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS builds.h dtype_sets.h ${tables})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(tensord_kernels STATIC $<TARGET_OBJECTS:tensord_types>)
target_link_libraries(tensord_kernels PUBLIC tensord_types m)
tensord_include_module(tensord_kernels kernels)
target_compile_definitions(
  tensord_kernels
  PRIVATE ${built_isas}
          HAVE_BASELINE=$<IN_LIST:baseline,$<TARGET_PROPERTY:ISAS>>
          HAVE_AVX2=$<IN_LIST:avx2,$<TARGET_PROPERTY:ISAS>>
          HAVE_AVX512=$<IN_LIST:avx512,$<TARGET_PROPERTY:ISAS>>
          LOWERED_AVX512=$<BOOL:${TENSORD_LOWER_AVX512}>)
set_target_properties(tensord_kernels PROPERTIES ISAS "${TENSORD_ISAS}")

# Compiles the file NAME.c beside TABLE, if there is one, and takes it out of `sources`.
function(add_build table name isa variant)
  cmake_path(REPLACE_FILENAME table ${name}.c OUTPUT_VARIABLE source)
  if(NOT EXISTS ${source})
    return()
  endif()
  # Editors and clang-tidy need each file only once, so its other builds are not exported.
  set(target ${isa}_${variant})
  if(NOT source IN_LIST sources)
    set(target ${target}_repeated)
  endif()
  if(NOT TARGET ${target})
    string(TOUPPER ${variant} VARIANT)
    add_library(${target} OBJECT)
    target_link_libraries(${target} PRIVATE tensord_types isa_${isa})
    tensord_include_module(${target} kernels)
    target_compile_definitions(${target} PRIVATE VARIANT_SUFFIX=_${isa}_${variant}
                                                 ELEMENT_IS_${VARIANT})
    target_sources(tensord_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
  endif()
  if(NOT source IN_LIST sources)
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_sources(${target} PRIVATE ${source})
  list(REMOVE_ITEM sources ${source})
  set(sources ${sources} PARENT_SCOPE)
endfunction()

list(TRANSFORM builds STRIP)
list(REMOVE_DUPLICATES builds)
foreach(build ${builds})
  separate_arguments(words UNIX_COMMAND "${build}")
  add_build(${words})
endforeach()
target_sources(tensord_kernels PRIVATE ${sources})
