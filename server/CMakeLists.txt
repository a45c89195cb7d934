find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(daemon_libraries REQUIRED IMPORTED_TARGET GLOBAL libuv libmicrohttpd libsystemd
                  yajl zlib)
pkg_check_modules(xxhash REQUIRED libxxhash) # only its header

# All but main, so that tests and fuzzers can link it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(tensord_server STATIC ${sources} $<TARGET_OBJECTS:tensord_proto>)
target_link_libraries(tensord_server PUBLIC tensord_onnx tensord_graph tensord_proto tensord_json
                                            OpenMP::OpenMP_C PkgConfig::daemon_libraries)
target_include_directories(tensord_server SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
tensord_include_module(tensord_server server)

add_executable(tensord main.c)
target_link_libraries(tensord PRIVATE tensord_server)
