#include "server/server.h"

#include <stdlib.h>

enum { EXIT_USAGE = 2 };

int main(int count, char **words) {
    static struct settings settings;
    td_error error;
    if (!settings_parse(&settings, count, words, &error)) {
        bool is_usage = error.code == TD_INVALID_ARGUMENT;
        fprintf(stderr, "tensord: %s\n%s", error.message, is_usage ? "See tensord --help.\n" : "");
        return is_usage ? EXIT_USAGE : EXIT_FAILURE;
    }
    log_set_level(settings.log_level);
    if (settings.action == SHOW_HELP) {
        settings_print_help(stdout);
    } else if (settings.action == SHOW_VERSION) {
        puts("tensord " TENSORD_VERSION);
    } else if (!server_run(&settings, &error)) {
        log_event(LOG_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
