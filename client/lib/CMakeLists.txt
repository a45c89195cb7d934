# The one public header: tensord.h, with the types that it shares with the daemon written into it.
set(TENSORD_PUBLIC_HEADER ${PROJECT_BINARY_DIR}/include/tensord.h CACHE INTERNAL "")
file(READ tensord.h header)
file(READ ../../proto/types.h types)
string(REPLACE "#include \"../../proto/types.h\"\n" "${types}" header "${header}")
file(GENERATE OUTPUT ${TENSORD_PUBLIC_HEADER} CONTENT "${header}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tensord.h ../../proto/types.h)

add_library(
  tensord_client OBJECT
  args.c attach.c buffer.c calls.c client.c connection.c dialer.c encoder.c memory.c
  model.c options.c pipeline.c reader.c regions.c request.c response.c retry.c value.c writer.c)
set_target_properties(tensord_client PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(tensord_client PUBLIC tensord_proto)
tensord_include_module(tensord_client client)
# Ninja takes the "../../proto" of tensord.h to lie beside the module's link. If nothing were there,
# it would compile the clients again in every build.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/modules/client/proto SYMBOLIC)

# Users of these two see the public header alone. For the internal headers, link tensord_client.
foreach(kind IN ITEMS static shared)
  string(TOUPPER ${kind} type)
  add_library(tensord_${kind} ${type} $<TARGET_OBJECTS:tensord_client>
                              $<TARGET_OBJECTS:tensord_proto> $<TARGET_OBJECTS:tensord_types>)
  set_target_properties(tensord_${kind} PROPERTIES OUTPUT_NAME tensord LINKER_LANGUAGE C
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/client
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/client)
  target_include_directories(tensord_${kind} PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
  target_link_libraries(tensord_${kind} PRIVATE ${msgpack_LDFLAGS})
endforeach()
set_target_properties(tensord_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                                SOVERSION ${PROJECT_VERSION_MAJOR})
add_library(tensord::tensord ALIAS tensord_shared)
