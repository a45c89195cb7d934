#include "server/server.h"

#include <stdlib.h>

enum { EXIT_USAGE = 2 };

int main(int count, char **words) {
    static settings chosen;
    td_error error;
    if (!settings_parse(&chosen, count, words, &error)) {
        bool is_usage = error.code == TD_INVALID_ARGUMENT;
        fprintf(stderr, "tensord: %s\n%s", error.message, is_usage ? "See tensord --help.\n" : "");
        return is_usage ? EXIT_USAGE : EXIT_FAILURE;
    }
    log_set_level(chosen.log_level);
    if (chosen.action == SHOW_HELP) {
        settings_print_help(stdout);
    } else if (chosen.action == SHOW_VERSION) {
        puts("tensord " TENSORD_VERSION);
    } else if (!server_run(&chosen, &error)) {
        log_event(LOG_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
