tensord_add_tests(tensord_faults tensord_server tensord_test_client tensord_test_models)
target_link_options(test_allocation_daemon PRIVATE
                    LINKER:--wrap=budget_take,--wrap=budget_overdraw,--wrap=block_grow,--wrap=send)
