set(TENSORD_ISAS baseline avx2 avx512 CACHE STRING "The x86 instruction sets to build the kernels for")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TENSORD_ISAS baseline CACHE STRING "The one set that other processors have" FORCE)
endif()
# Some of the sanitizers' checks keep vectors out of registers. In the micro-kernel that makes a
# product a hundred times slower, and a test of a long job too long.
set(TENSORD_VECTOR_FLAGS "" CACHE STRING "More compiler flags for ops/ and loops/")
set(TENSORD_MICRO_KERNEL_FLAGS "" CACHE STRING "And more for the micro-kernel")
set_source_files_properties(loops/product/multiply.c
                            PROPERTIES COMPILE_OPTIONS "${TENSORD_MICRO_KERNEL_FLAGS}")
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

file(GLOB sources CONFIGURE_DEPENDS *.c geometry/*.c pipeline/*.c)
add_library(tensord_kernels STATIC ${sources} $<TARGET_OBJECTS:tensord_types>)
target_link_libraries(tensord_kernels PUBLIC tensord_types m)
tensord_open_room(tensord_kernels kernels)
target_compile_definitions(
  tensord_kernels
  PRIVATE HAVE_BASELINE=$<IN_LIST:baseline,$<TARGET_PROPERTY:ISAS>>
          HAVE_AVX2=$<IN_LIST:avx2,$<TARGET_PROPERTY:ISAS>>
          HAVE_AVX512=$<IN_LIST:avx512,$<TARGET_PROPERTY:ISAS>>
          LOWERED_AVX512=$<BOOL:${TENSORD_LOWER_AVX512}>)
set_target_properties(tensord_kernels PROPERTIES ISAS "${TENSORD_ISAS}")

# The dtypes of each file in ops/ and loops/ come from the two tables.
set(FLOAT32_ONLY float32)
set(FLOATS float32 float64)
set(FLOATS_AND_UINT8 ${FLOATS} uint8)
set(ALL_DTYPES ${FLOATS_AND_UINT8} int64)
function(read_table table folder)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table})
  file(STRINGS ${table} rows REGEX "^[A-Z]+\\(")
  foreach(row IN LISTS rows)
    string(REGEX MATCH "\\(([a-z0-9_/]+), ([A-Z0-9_]+)" unused ${row})
    foreach(dtype IN LISTS ${CMAKE_MATCH_2})
      list(APPEND ${dtype}_sources ${folder}/${CMAKE_MATCH_1}.c)
      set(${dtype}_sources ${${dtype}_sources} PARENT_SCOPE)
    endforeach()
  endforeach()
endfunction()
read_table(operators.def ops)
read_table(loops/loops.def loops)

foreach(isa IN LISTS TENSORD_ISAS)
  foreach(dtype IN LISTS ALL_DTYPES)
    if(NOT ${dtype}_sources)
      continue()
    endif()
    set(variant ${isa}_${dtype})
    string(TOUPPER ${dtype} DTYPE)
    add_library(${variant} OBJECT ${${dtype}_sources})
    target_link_libraries(${variant} PRIVATE tensord_types)
    tensord_open_room(${variant} kernels)
    target_compile_options(${variant} PRIVATE ${${isa}_options} ${TENSORD_VECTOR_FLAGS})
    target_compile_definitions(${variant} PRIVATE VARIANT_SUFFIX=_${variant} ELEMENT_IS_${DTYPE})
    if(NOT dtype STREQUAL float32) # Editors and clang-tidy need each file only once.
      set_target_properties(${variant} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
    target_sources(tensord_kernels PRIVATE $<TARGET_OBJECTS:${variant}>)
  endforeach()
endforeach()
