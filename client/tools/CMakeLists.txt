pkg_check_modules(formats REQUIRED IMPORTED_TARGET GLOBAL libjpeg libpng libzip)

# Each program's code but its main is a library, which the tests link too.
add_library(
  tensord_tools STATIC
  arena.c
  argument.c
  call.c
  elements.c
  exif.c
  file.c
  format.c
  input.c
  npy.c
  npz.c
  output.c
  picture.c
  program.c
  progress.c
  raster_jpeg.c
  raster_png.c
  signature.c)
target_link_libraries(tensord_tools PUBLIC tensord_static m PRIVATE PkgConfig::formats)
tensord_include_module(tensord_tools client)
tensord_include_module(tensord_tools proto)

add_library(tensord_ctl STATIC ctl/destination.c ctl/preview.c ctl/print.c ctl/profile.c)
target_link_libraries(tensord_ctl PUBLIC tensord_tools)
add_executable(tensorctl ctl/main.c)
target_link_libraries(tensorctl PRIVATE tensord_ctl)

add_library(
  tensord_load STATIC
  bench/histogram.c
  bench/connection.c
  bench/load.c
  bench/mix.c
  bench/plot.c
  bench/report.c
  bench/settings.c
  bench/counters.c
  bench/workload.c)
target_link_libraries(tensord_load PUBLIC tensord_tools)
add_executable(tensord-bench bench/main.c)
target_link_libraries(tensord-bench PRIVATE tensord_load)
