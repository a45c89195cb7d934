# Settings for `cpack`, which writes a Debian package for each component.

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_CONTACT "The tensord maintainers" CACHE STRING "The packages' Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "ONNX models and tensor operators as a service")
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/compress_manuals.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_DAEMON_PACKAGE_NAME tensord)
set(CPACK_DEBIAN_DAEMON_DESCRIPTION "The daemon, and its systemd units.")
set(CPACK_DEBIAN_DAEMON_PACKAGE_DEPENDS
    "init-system-helpers, procps, systemd-standalone-sysusers | systemd")
set(CPACK_DEBIAN_DAEMON_PACKAGE_RECOMMENDS tensord-tools)
set(CPACK_DEBIAN_DAEMON_PACKAGE_CONTROL_EXTRA
    ${CMAKE_CURRENT_LIST_DIR}/postinst ${CMAKE_CURRENT_LIST_DIR}/prerm
    ${CMAKE_CURRENT_LIST_DIR}/postrm)

set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME tensord-tools)
set(CPACK_DEBIAN_TOOLS_DESCRIPTION "The command-line client tensorctl, and the load tool.")

set(library libtensord${PROJECT_VERSION_MAJOR})
set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME ${library})
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C client library.")

set(CPACK_DEBIAN_HEADERS_PACKAGE_NAME libtensord-dev)
set(CPACK_DEBIAN_HEADERS_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_HEADERS_DESCRIPTION "The C client's header, static library and build files.")
set(CPACK_DEBIAN_HEADERS_PACKAGE_DEPENDS
    "${library} (= ${PROJECT_VERSION}), libmsgpack-c-dev | libmsgpack-dev")

include(CPack)
