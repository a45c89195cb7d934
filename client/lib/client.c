#include "client/lib/client.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum {
    DEFAULT_CONNECT_TIMEOUT_MS = 10000,
    DEFAULT_BACKOFF_MS = 20,
    DEFAULT_HOST_TIMEOUT_MS = 30000
};

/* A program may have been built against an earlier header, or a later one. */
static bool read_settings(const td_settings *given, td_settings *settings, td_error *error) {
    *settings = (td_settings){0};
    if (given && given->size < offsetof(td_settings, backoff_ms) + sizeof given->backoff_ms)
        return td_fail(error, TD_INVALID_ARGUMENT, "set td_settings.size to sizeof(td_settings)");
    for (size_t i = sizeof *settings; given && i < given->size; i++) {
        if (((const char *)given)[i])
            return td_fail(error, TD_INVALID_ARGUMENT, "a setting needs a later libtensord");
    }
    if (given)
        memcpy(settings, given, given->size < sizeof *settings ? given->size : sizeof *settings);
    if (settings->connect_timeout_ms < 0 || settings->reply_timeout_ms < 0 ||
        settings->retries < 0 || settings->backoff_ms < 0 || settings->host_timeout_ms < 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "timeouts, retries and backoff are 0 or more");
    if (!settings->connect_timeout_ms)
        settings->connect_timeout_ms = DEFAULT_CONNECT_TIMEOUT_MS;
    if (!settings->backoff_ms)
        settings->backoff_ms = DEFAULT_BACKOFF_MS;
    if (!settings->host_timeout_ms)
        settings->host_timeout_ms = DEFAULT_HOST_TIMEOUT_MS;
    return true;
}

static double random_jitter(void) {
    uint8_t byte;
    return getrandom(&byte, 1, GRND_NONBLOCK) == 1 ? 0.75 + byte / 512.0 : 1;
}

static bool connect_first(td_client *client, td_error *error) {
    for (int retries = 0;; retries++) {
        td_connection_start(client);
        while (client->state != CONNECTION_UP && client->state != CONNECTION_DOWN)
            td_connection_wait(client, TD_NEVER);
        if (client->state == CONNECTION_UP)
            return true;
        if (!td_may_retry(client, client->failure.code, retries)) {
            *error = client->failure;
            return false;
        }
        int64_t due_ms = td_now_ms() + td_backoff_ms(client, retries);
        while (td_now_ms() < due_ms)
            td_connection_wait(client, due_ms);
    }
}

td_client *td_connect_with(const char *address, const td_settings *settings, td_error *error) {
    td_error ignored;
    error = error ? error : &ignored;
    td_client *client = calloc(1, sizeof *client);
    if (!client || !td_reader_init(&client->reader, error)) {
        td_out_of_memory(error);
        free(client);
        return NULL;
    }
    td_requests_init(&client->requests);
    client->dialer.socket = -1;
    client->jitter = random_jitter();
    if (read_settings(settings, &client->settings, error) &&
        td_dialer_init(&client->dialer, address, &client->settings, error) &&
        connect_first(client, error))
        return client;
    td_close(client);
    return NULL;
}

td_client *td_connect(const char *address, td_error *error) {
    return td_connect_with(address, NULL, error);
}

void td_close(td_client *client) {
    if (!client)
        return;
    td_dialer_destroy(&client->dialer);
    td_reader_destroy(&client->reader);
    td_requests_destroy(&client->requests);
    td_regions_destroy(&client->regions);
    free(client);
}
