# Lets TARGET, and whatever links it, write #include "ROOM/header.h". Each room is reached through a
# folder that holds nothing else, so an include against the arrows fails to compile.
function(tensord_open_room target room)
  set(door ${PROJECT_BINARY_DIR}/rooms/${room})
  file(MAKE_DIRECTORY ${door})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${room} ${door}/${room} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${door}>)
endfunction()
