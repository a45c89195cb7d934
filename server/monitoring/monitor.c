#include "server/monitoring/monitor.h"

#include "server/monitoring/metrics.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IDLE_SECONDS = 10 };

static unsigned write_page(FILE *text, const struct service *service, const char *verb,
                           const char *path) {
    unsigned status = MHD_HTTP_OK;
    if (strcmp(verb, MHD_HTTP_METHOD_GET) != 0 && strcmp(verb, MHD_HTTP_METHOD_HEAD) != 0) {
        status = MHD_HTTP_METHOD_NOT_ALLOWED;
    } else if (strcmp(path, "/metrics") == 0) {
        metrics_write(text, service);
        return status;
    } else if (strcmp(path, "/readyz") == 0) {
        status = service->draining || !service->ready ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
    } else if (strcmp(path, "/healthz") != 0) {
        status = MHD_HTTP_NOT_FOUND;
    }
    fprintf(text, "%s\n", MHD_get_reason_phrase_for(status));
    return status;
}

static struct MHD_Response *make_response(const struct service *service, const char *verb,
                                          const char *path, unsigned *status) {
    char *body = NULL;
    size_t length = 0;
    FILE *text = open_memstream(&body, &length);
    if (!text)
        return NULL;
    *status = write_page(text, service, verb, path);
    bool is_whole = !ferror(text);
    struct MHD_Response *response = NULL;
    if (fclose(text) == 0 && is_whole && body)
        response = MHD_create_response_from_buffer(length, body, MHD_RESPMEM_MUST_COPY);
    free(body);
    return response;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *scraper, const char *path,
                              const char *verb, const char *version, const char *upload,
                              size_t *upload_bytes, void **state) {
    (void)version, (void)upload, (void)upload_bytes, (void)state;
    const struct monitor *monitor = context;
    unsigned status;
    struct MHD_Response *response = make_response(monitor->service, verb, path, &status);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result queued = MHD_queue_response(scraper, status, response);
    MHD_destroy_response(response);
    return queued;
}

static void forget(struct monitor *monitor, const struct MHD_Connection *scraper) {
    size_t count = 0;
    for (size_t i = 0; i < monitor->scraper_count; i++) {
        if (monitor->scrapers[i] != scraper)
            monitor->scrapers[count++] = monitor->scrapers[i];
    }
    monitor->scraper_count = count;
}

/* libmicrohttpd has no call to close a connection, but does so once its socket is shut down. */
static void on_connection(void *context, struct MHD_Connection *scraper, void **state,
                          enum MHD_ConnectionNotificationCode event) {
    (void)state;
    struct monitor *monitor = context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        forget(monitor, scraper);
        return;
    }
    if (monitor->scraper_count == MAX_SCRAPERS) {
        struct MHD_Connection *oldest = monitor->scrapers[0];
        shutdown(http_socket_of(oldest), SHUT_RDWR);
        forget(monitor, oldest);
    }
    monitor->scrapers[monitor->scraper_count++] = scraper;
}

static void on_scraper(void *context, int socket, bool is_tcp, bool has_room) {
    (void)is_tcp;
    if (has_room)
        http_server_add(context, socket);
    else
        close(socket);
}

bool monitor_start(struct monitor *monitor, const struct service *service, td_error *error) {
    struct http_server *server = &monitor->server;
    monitor->service = service;
    if (!endpoints_open(&server->listener.endpoints, &service->settings->metrics, error))
        return false;
    log_event(LOG_INFO, "metrics on %s", service->settings->metrics.text);
    struct MHD_Daemon *daemon = MHD_start_daemon(
        HTTP_SERVER_FLAGS, 0, NULL, NULL, answer, monitor, MHD_OPTION_NOTIFY_CONNECTION,
        on_connection, monitor, MHD_OPTION_CONNECTION_LIMIT,
        2U * MAX_SCRAPERS, /* with those being closed */
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    return http_server_start(server, daemon, service->loop, on_scraper, server, error);
}
