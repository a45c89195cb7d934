add_library(tensord_test_client STATIC mock.c support.c)
target_link_libraries(tensord_test_client PUBLIC tensord_static tensord_test_daemon
                                                 PkgConfig::msgpack)
tensord_open_room(tensord_test_client client)
tensord_open_room(tensord_test_client proto)

tensord_add_tests(tensord_test_client)
