add_library(tensord_test_shell STATIC shell.c)
target_link_libraries(tensord_test_shell PUBLIC tensord_test_daemon tensord_ctl tensord_load)
target_compile_definitions(
  tensord_test_shell
  PRIVATE PROGRAM_FOLDER="${PROJECT_BINARY_DIR}/bin"
  PUBLIC SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples/")
add_dependencies(tensord_test_shell tensorctl tensord-bench example_frames)

tensord_add_tests(tensord_test_shell)
target_link_libraries(test_tools_picture PRIVATE PkgConfig::formats)
