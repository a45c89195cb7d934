pkg_check_modules(formats REQUIRED IMPORTED_TARGET GLOBAL libjpeg libpng libzip)
pkg_check_modules(yajl REQUIRED IMPORTED_TARGET GLOBAL yajl)

# Each program's code but its main is a library, which the tests link too.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(tensord_tools STATIC ${sources})
target_link_libraries(tensord_tools PUBLIC tensord_json tensord_static m PRIVATE PkgConfig::formats)
tensord_include_module(tensord_tools client)
tensord_include_module(tensord_tools proto)

function(add_tool program library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${library} STATIC ${sources})
  target_link_libraries(${library} PUBLIC tensord_tools)
  add_executable(${program} ${folder}/main.c)
  target_link_libraries(${program} PRIVATE ${library})
endfunction()

add_tool(tensorctl tensord_ctl ctl)
add_tool(tensord-bench tensord_load bench)
target_link_libraries(tensord_load PRIVATE PkgConfig::yajl)
