# Tensors and errors: all that the kernels see of this room.
add_library(tensord_types OBJECT error.c tensor.c text.c)
set_target_properties(tensord_types PROPERTIES POSITION_INDEPENDENT_CODE ON)
tensord_include_module(tensord_types proto)

# What the daemon and its clients share. CMake does not pass objects on, so link tensord_types too.
if(TENSORD_DAEMON OR TENSORD_CLIENT)
  pkg_search_module(msgpack REQUIRED IMPORTED_TARGET GLOBAL msgpack-c msgpack)
  add_library(tensord_proto OBJECT address.c message.c model_files.c scanner.c token.c)
  set_target_properties(tensord_proto PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(tensord_proto PUBLIC tensord_types PkgConfig::msgpack)

  # The daemon's and the tools', and no part of libtensord.
  add_library(tensord_json STATIC json.c)
  target_link_libraries(tensord_json PUBLIC tensord_types m)
endif()
