add_subdirectory(lib)

if(TENSORD_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
