pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# This limit only ends a test that hangs. An emulator is about twenty times as slow as a processor.
set(test_seconds 300)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set(test_seconds 1200)
endif()

# Makes a program and a test, named FOLDER/NAME, of each test_NAME.c in the calling folder. The
# arguments are the libraries to link.
function(tensord_add_tests)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE / _ prefix ${folder})
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
  foreach(source IN LISTS sources)
    string(REGEX REPLACE "^test_(.*)\\.c$" "\\1" name ${source})
    add_executable(test_${prefix}_${name} ${source})
    target_link_libraries(test_${prefix}_${name} PRIVATE ${ARGN} tensord_testing)
    add_test(NAME ${folder}/${name} COMMAND test_${prefix}_${name})
    set_tests_properties(${folder}/${name} PROPERTIES TIMEOUT ${test_seconds})
  endforeach()
endfunction()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_library(tensord_testing STATIC testing.c)
target_link_libraries(tensord_testing PUBLIC PkgConfig::cmocka m)
tensord_include_module(tensord_testing tests)

if(TENSORD_KERNELS)
  add_subdirectory(kernels)
  add_subdirectory(graph)
  add_subdirectory(bench)
endif()

if(TENSORD_DAEMON)
  add_library(tensord_test_daemon STATIC daemon.c)
  target_link_libraries(tensord_test_daemon PUBLIC tensord_testing)
  target_compile_definitions(tensord_test_daemon
                             PRIVATE TENSORD_PROGRAM="${PROJECT_BINARY_DIR}/bin/tensord")
  if(TARGET tensord)
    add_dependencies(tensord_test_daemon tensord)
  endif()

  add_library(tensord_notation STATIC notation.c)
  target_link_libraries(tensord_notation PUBLIC tensord_testing PkgConfig::msgpack)

  add_library(tensord_faults OBJECT faults.c)
  target_link_libraries(tensord_faults PUBLIC tensord_testing PkgConfig::msgpack)
  set(allocators aligned_alloc calloc malloc mmap mremap msgpack_unpack msgpack_zone_init
                 msgpack_zone_malloc_expand open_memstream realloc strdup tsearch)
  list(TRANSFORM allocators PREPEND "LINKER:--wrap=")
  target_link_options(tensord_faults INTERFACE ${allocators})

  add_subdirectory(onnx)
  add_subdirectory(proto)
  add_subdirectory(server)
endif()

if(TENSORD_DAEMON AND TENSORD_CLIENT)
  add_subdirectory(client)
  add_subdirectory(allocation)
  add_subdirectory(fuzz)
  add_subdirectory(soak)
endif()

if(TENSORD_DAEMON AND TENSORD_TOOLS)
  add_subdirectory(tools)
endif()
