set(TENSORD_ISAS baseline avx2 avx512 CACHE STRING "The x86 instruction sets to build the kernels for")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TENSORD_ISAS baseline CACHE STRING "The one set that other processors have" FORCE)
endif()
# Some of the sanitizers' checks keep vectors out of registers. In the micro-kernel that makes a
# product a hundred times slower, and a test of a long job too long.
set(TENSORD_VECTOR_FLAGS "" CACHE STRING "More compiler flags for vector code")
set(TENSORD_MICRO_KERNEL_FLAGS "" CACHE STRING "And more for the micro-kernel")
set_source_files_properties(gemm/gemm.c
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

# A result must not depend on what the compiler chose to contract.
add_compile_options(-ffp-contract=off -fno-math-errno)

# Sets SET_variants for each set of dtypes.
file(READ dtype_sets.h text)
string(REPLACE "\\\n" "" text "${text}")
string(REGEX MATCHALL "#define [^\n]+" definitions "${text}")
foreach(definition IN LISTS definitions)
  string(REGEX MATCHALL "[A-Z0-9_]+\\(each|each\\([A-Z0-9_]+, [a-z0-9]+" members "${definition}")
  list(TRANSFORM members REPLACE "\\(each$|^each.* " "")
  list(POP_FRONT members set)
  foreach(member IN LISTS members)
    if(DEFINED ${member}_variants)
      list(APPEND ${set}_variants ${${member}_variants})
    else()
      list(APPEND ${set}_variants ${member})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES ${set}_variants)
endforeach()

# Sets VARIANT_sources from the families' tables, and leaves the other files in `sources`.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB tables CONFIGURE_DEPENDS */family.def)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dtype_sets.h ${tables})
foreach(table IN LISTS tables)
  cmake_path(GET table PARENT_PATH family)
  file(STRINGS ${table} rows REGEX "^(OPERATOR|SOURCE)\\(")
  foreach(row IN LISTS rows)
    string(REGEX MATCH "\\(([a-z0-9_/]+), ([A-Z0-9_]+)" unused ${row})
    set(source ${family}/${CMAKE_MATCH_1}.c)
    if(EXISTS ${source})
      list(REMOVE_ITEM sources ${source})
      foreach(variant IN LISTS ${CMAKE_MATCH_2}_variants)
        list(APPEND ${variant}_sources ${source})
        list(APPEND variants ${variant})
      endforeach()
    endif()
  endforeach()
endforeach()
list(REMOVE_DUPLICATES variants)

add_library(tensord_kernels STATIC ${sources} $<TARGET_OBJECTS:tensord_types>)
target_link_libraries(tensord_kernels PUBLIC tensord_types m)
tensord_include_module(tensord_kernels kernels)
target_compile_definitions(
  tensord_kernels
  PRIVATE HAVE_BASELINE=$<IN_LIST:baseline,$<TARGET_PROPERTY:ISAS>>
          HAVE_AVX2=$<IN_LIST:avx2,$<TARGET_PROPERTY:ISAS>>
          HAVE_AVX512=$<IN_LIST:avx512,$<TARGET_PROPERTY:ISAS>>
          LOWERED_AVX512=$<BOOL:${TENSORD_LOWER_AVX512}>)
set_target_properties(tensord_kernels PROPERTIES ISAS "${TENSORD_ISAS}")

function(add_variant target isa variant)
  string(TOUPPER ${variant} VARIANT)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE tensord_types)
  tensord_include_module(${target} kernels)
  target_compile_options(${target} PRIVATE ${${isa}_options} ${TENSORD_VECTOR_FLAGS})
  target_compile_definitions(${target} PRIVATE VARIANT_SUFFIX=_${isa}_${variant}
                                               ELEMENT_IS_${VARIANT})
  target_sources(tensord_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# Editors and clang-tidy need each file only once, so its other variants are not exported.
foreach(isa IN LISTS TENSORD_ISAS)
  set(exported)
  foreach(variant IN LISTS variants)
    set(first ${${variant}_sources})
    list(REMOVE_ITEM first ${exported})
    set(repeated ${${variant}_sources})
    list(REMOVE_ITEM repeated ${first})
    list(APPEND exported ${first})
    if(first)
      add_variant(${isa}_${variant} ${isa} ${variant} ${first})
    endif()
    if(repeated)
      add_variant(${isa}_${variant}_repeated ${isa} ${variant} ${repeated})
      set_target_properties(${isa}_${variant}_repeated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
  endforeach()
endforeach()
