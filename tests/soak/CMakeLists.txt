add_executable(soak episodes.c footprint.c http.c inferences.c main.c models.c stalls.c)
target_link_libraries(soak PRIVATE tensord_test_client tensord_onnx_testing)

add_executable(bench-reliability figures.c footprint.c ../../client/tools/bench/histogram.c)
target_link_libraries(bench-reliability PRIVATE tensord_test_client)
