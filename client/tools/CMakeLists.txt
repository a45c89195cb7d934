pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)

# Each program's code but its main is a library, which the tests link too.
add_library(
  tensord_tools STATIC
  call.c
  contents.c
  input.c
  npy.c
  operand.c
  outline.c
  output.c
  picture.c
  program.c
  progress.c
  signature.c)
target_link_libraries(tensord_tools PUBLIC tensord_static m PRIVATE PkgConfig::stb)
tensord_include_module(tensord_tools client)
tensord_include_module(tensord_tools proto)

add_library(tensord_ctl STATIC ctl/corner.c ctl/show.c ctl/sink.c)
target_link_libraries(tensord_ctl PUBLIC tensord_tools)
add_executable(tensorctl ctl/main.c)
target_link_libraries(tensorctl PRIVATE tensord_ctl)

add_library(
  tensord_load STATIC
  bench/histogram.c
  bench/lane.c
  bench/load.c
  bench/mix.c
  bench/plot.c
  bench/report.c
  bench/settings.c
  bench/tally.c
  bench/workload.c)
target_link_libraries(tensord_load PUBLIC tensord_tools)
add_executable(tensord-bench bench/main.c)
target_link_libraries(tensord-bench PRIVATE tensord_load)
