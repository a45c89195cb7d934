# pip shows little of a failed build, so this names all that is missing at once. Each row is a Debian
# package, and the names that pkg-config may know it by.
set(missing "")
foreach(row IN ITEMS "libuv1-dev;libuv" "libmsgpack-dev;msgpack-c;msgpack" "libpng-dev;libpng"
                     "libprotobuf-c-dev;libprotobuf-c" "libmicrohttpd-dev;libmicrohttpd"
                     "libsystemd-dev;libsystemd" "libjpeg-dev;libjpeg" "libzip-dev;libzip"
                     "libyajl-dev;yajl" "libxxhash-dev;libxxhash")
  list(POP_FRONT row package)
  pkg_search_module(${package} QUIET ${row})
  if(NOT ${package}_FOUND)
    string(APPEND missing " ${package}")
  endif()
endforeach()
find_program(PROTOC_C protoc-c)
if(NOT PROTOC_C)
  string(APPEND missing " protobuf-c-compiler")
endif()
if(missing)
  message(FATAL_ERROR "Install these Debian packages, or your system's equivalents:\n ${missing}")
endif()
