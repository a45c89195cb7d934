pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(folder ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${folder})
add_custom_command(
  OUTPUT ${folder}/onnx.pb-c.c ${folder}/onnx.pb-c.h
  COMMAND ${PROTOC_C} --c_out=${folder} onnx.proto
  DEPENDS onnx.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(generated DEPENDS ${folder}/onnx.pb-c.h)

# Generated code is kept from our warnings, and out of the list of files that clang-tidy reads.
add_library(tensord_onnx_messages STATIC ${folder}/onnx.pb-c.c)
add_dependencies(tensord_onnx_messages generated)
set_target_properties(tensord_onnx_messages PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(tensord_onnx_messages PRIVATE -w)
target_include_directories(tensord_onnx_messages SYSTEM PUBLIC ${folder})
target_link_libraries(tensord_onnx_messages PUBLIC PkgConfig::protobuf)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(tensord_onnx STATIC ${sources})
add_dependencies(tensord_onnx generated)
target_link_libraries(
  tensord_onnx
  PUBLIC tensord_graph
  PRIVATE tensord_onnx_messages m)
