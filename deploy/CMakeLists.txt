# What `cmake --install` installs. Each component is also a Debian package.

set(share ${CMAKE_INSTALL_DATADIR})

function(install_program program component)
  install(TARGETS ${program} COMPONENT ${component})
  install(FILES man/${program}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT ${component})
  install(FILES completion.bash DESTINATION ${share}/bash-completion/completions
          RENAME ${program} COMPONENT ${component})
endfunction()

if(TENSORD_DAEMON)
  install_program(tensord daemon)

  # The prefix is known only when installing: --prefix and CPack both change it.
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/tensord.service)
  install(CODE "set(bin \"${CMAKE_INSTALL_BINDIR}\")
                cmake_path(ABSOLUTE_PATH bin BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
                file(READ \"${CMAKE_CURRENT_SOURCE_DIR}/systemd/tensord.service\" text)
                string(REPLACE /usr/bin \"\${bin}\" text \"\${text}\")
                file(REMOVE \"${unit}\")
                file(WRITE \"${unit}\" \"\${text}\")"
          COMPONENT daemon)
  install(FILES ${unit} systemd/tensord.socket DESTINATION lib/systemd/system COMPONENT daemon)
  install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME tensord.conf
          COMPONENT daemon)
  install(DIRECTORY haproxy prometheus DESTINATION ${share}/tensord COMPONENT daemon)
endif()

if(TENSORD_CLIENT AND TENSORD_TOOLS)
  install_program(tensorctl tools)
  install_program(tensord-bench tools)
endif()

if(TENSORD_CLIENT)
  set_target_properties(tensord_shared PROPERTIES EXPORT_NAME tensord)
  set_target_properties(tensord_static PROPERTIES EXPORT_NAME static)
  install(TARGETS tensord_shared tensord_static EXPORT tensord
          LIBRARY COMPONENT library NAMELINK_COMPONENT headers
          ARCHIVE COMPONENT headers
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES ${TENSORD_PUBLIC_HEADER} TYPE INCLUDE COMPONENT headers)
  install(FILES man/libtensord.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3 COMPONENT headers)

  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(tensord-config-version.cmake COMPATIBILITY SameMajorVersion)
  install(EXPORT tensord NAMESPACE tensord:: FILE tensord-config.cmake
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tensord COMPONENT headers)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensord-config-version.cmake
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tensord COMPONENT headers)

  # Its paths start from the file's own folder, so an installed tree may be moved.
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN msgpack_LDFLAGS " " private_libraries)
  configure_file(package/tensord.pc.in tensord.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensord.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT headers)
endif()

if(SKBUILD)
  install(TARGETS tensord tensorctl tensord-bench DESTINATION tensord_programs COMPONENT wheel)
endif()

include(package/debian.cmake)
