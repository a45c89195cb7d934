add_executable(soak episodes.c main.c stalls.c)
target_link_libraries(soak PRIVATE tensord_test_client)
