#include "server/server.h"
#include "server/threads/pool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

/* If one were closed, a socket would take its number: the log could then go to a client, and libuv
 * asserts that it closes none of the three. */
static void fill_standard_descriptors(void) {
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++) {
        if (fcntl(number, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    }
}

static bool serve(struct settings *settings) {
    td_error error;
    fill_standard_descriptors();
    log_set_level(settings->log_level);
    log_start();
    int asked = settings->threads;
    settings->threads = pool_create_threads(asked);
    if (settings->threads < asked)
        log_event(LOG_WARNING, "OpenMP gives %d of the %d threads: see OMP_THREAD_LIMIT",
                  settings->threads, asked);
    bool served = server_run(settings, &error);
    if (!served)
        log_event(LOG_ERROR, "%s", error.message);
    log_flush();
    return served;
}

int main(int count, char **words) {
    static struct settings settings;
    td_error error;
    if (!settings_parse(&settings, count, words, &error)) {
        bool is_usage = error.code == TD_INVALID_ARGUMENT;
        fprintf(stderr, "tensord: %s\n%s", error.message, is_usage ? "See tensord --help.\n" : "");
        return is_usage ? EXIT_USAGE : EXIT_FAILURE;
    }
    if (settings.action == SHOW_HELP)
        settings_print_help(stdout);
    else if (settings.action == SHOW_VERSION)
        puts("tensord " TENSORD_VERSION);
    else if (!serve(&settings))
        return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
