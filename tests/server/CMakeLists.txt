add_library(tensord_test_raw STATIC raw.c)
target_link_libraries(tensord_test_raw PUBLIC tensord_test_daemon tensord_notation)

add_library(tensord_test_models STATIC models.c)
target_link_libraries(tensord_test_models PUBLIC tensord_onnx_testing)

add_library(tensord_test_stepped STATIC stepped.c)
target_link_libraries(tensord_test_stepped PUBLIC tensord_server tensord_test_raw
                                                  tensord_test_models)

tensord_add_tests(tensord_test_stepped)
