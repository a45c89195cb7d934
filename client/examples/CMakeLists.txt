find_package(ZLIB REQUIRED)

add_executable(example_first first.c)
add_executable(example_bias_layer bias_layer.c)
add_executable(example_lenet lenet.c fashion.c)
target_link_libraries(example_first PRIVATE tensord::tensord)
target_link_libraries(example_bias_layer PRIVATE tensord::tensord)
target_link_libraries(example_lenet PRIVATE tensord::tensord ZLIB::ZLIB m)
