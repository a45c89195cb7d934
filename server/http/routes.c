#include "server/http/routes.h"

#include "server/base/units.h"
#include "server/http/pages.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#define MODELS_PATH "/v2/models/"
#define ONLY_VERSION "/versions/1"

struct route {
    const char *path; /* for a model's, what follows the model */
    const char *method;
    page_writer *write; /* NULL for an inference */
    bool of_model;
    bool is_public;   /* it needs no token */
    bool is_constant; /* it is answered while the daemon is not ready, too */
};

static const struct route routes[] = {
    {"/infer", "POST", NULL, .of_model = true},
    {"/ready", "GET", write_model_ready_page, .of_model = true},
    {"/config", "GET", write_config_page, .of_model = true},
    {"", "GET", write_model_page, .of_model = true},
    {"/v2", "GET", write_server_page, .is_constant = true},
    {"/v2/health/live", "GET", write_live_page, .is_public = true, .is_constant = true},
    {"/v2/health/ready", "GET", write_ready_page, .is_public = true},
    {"/v2/repository/index", "POST", write_index_page},
};

/* Unless that would leave nothing. */
static bool cut_ending(td_text *text, const char *ending) {
    size_t length = strlen(ending);
    bool has_it =
        text->length > length && memcmp(text->bytes + text->length - length, ending, length) == 0;
    text->length -= has_it ? length : 0;
    return has_it;
}

/* A model's path is read from its end, since tritonclient does not encode a slash in a name. */
static const struct route *find_route(const char *path, td_text *model) {
    bool of_model = strncmp(path, MODELS_PATH, strlen(MODELS_PATH)) == 0;
    *model = td_text_of(of_model ? path + strlen(MODELS_PATH) : "");
    for (const struct route *route = routes; route < routes + LENGTH_OF(routes); route++) {
        if (route->of_model ? cut_ending(model, route->path) : strcmp(path, route->path) == 0) {
            cut_ending(model, ONLY_VERSION);
            return route;
        }
    }
    return NULL;
}

static struct loaded_model *find_model(struct registry *registry, td_text encoded,
                                       td_error *error) {
    char name[3 * MAX_NAME_BYTES + 2] = "";
    memcpy(name, encoded.bytes, MIN(encoded.length, sizeof name - 1));
    return registry_find(registry, (td_text){name, MHD_http_unescape(name)}, error);
}

/* Access. */

static bool is_loopback_host(const char *host) {
    char name[INET6_ADDRSTRLEN] = "";
    bool is_ipv6 = *host == '[';
    size_t length = strcspn(host + is_ipv6, is_ipv6 ? "]" : ":");
    if (length >= sizeof name)
        return false;
    memcpy(name, host + is_ipv6, length);
    struct in_addr four;
    struct in6_addr six;
    if (is_ipv6)
        return inet_pton(AF_INET6, name, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
    return strcasecmp(name, "localhost") == 0 ||
           (inet_pton(AF_INET, name, &four) == 1 && ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool has_token(const struct settings *settings, const char *authorization) {
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;
    const char *token = authorization + strlen(scheme);
    return settings_accept_token(settings, td_text_of(token + strspn(token, " ")));
}

/* Returns the status of a refusal, or 0. Without a token, a web page could reach the daemon through
 * its reader's browser, which then sends an Origin, or the page's own name as the Host. */
static unsigned check_access(const struct settings *settings, const struct http_head *head,
                             bool is_public, td_error *error) {
    if (!head->is_tcp)
        return 0;
    if (settings->token_length > 0 && !settings->http_no_token) {
        if (is_public || has_token(settings, head->authorization))
            return 0;
        td_error_set(error, TD_UNAUTHENTICATED, "%s",
                     head->authorization ? "the token is wrong"
                                         : "expected the header Authorization: Bearer TOKEN");
        return MHD_HTTP_UNAUTHORIZED;
    }
    if (head->origin)
        td_error_set(error, TD_UNAUTHENTICATED, "without a token, a request may have no Origin");
    else if (head->host && !settings->http_no_token && !is_loopback_host(head->host))
        td_error_set(error, TD_UNAUTHENTICATED,
                     "without a token, the Host must be loopback, got %s",
                     td_quote(td_text_of(head->host)).string);
    else
        return 0;
    return MHD_HTTP_FORBIDDEN;
}

/* Serving. */

static bool read_length(const char *name, const char *text, size_t *length, td_error *error) {
    if (!text)
        return true;
    *length = strtoull(text, NULL, 10);
    return (*text && !text[strspn(text, "0123456789")] && *length < SIZE_MAX) ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s: expected a number of bytes, got %s", name,
                   td_quote(td_text_of(text)).string);
}

static bool read_format(const struct http_head *head, body_format *format, td_error *error) {
    const char *encoding = head->content_encoding ? head->content_encoding : "identity";
    bool is_compressed = strcasecmp(encoding, "gzip") == 0 || strcasecmp(encoding, "deflate") == 0;
    *format = (body_format){0, SIZE_MAX, is_compressed};
    if (!is_compressed && strcasecmp(encoding, "identity") != 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "Content-Encoding: expected gzip or deflate, got %s",
                       td_quote(td_text_of(encoding)).string);
    return read_length("Content-Length", head->content_length, &format->length, error) &&
           read_length(JSON_LENGTH_HEADER, head->json_length, &format->json_length, error);
}

static bool begin_inference(struct exchange *exchange, const struct http_head *head,
                            const struct loaded_model *loaded, td_error *error) {
    body_format format;
    if (!read_format(head, &format, error))
        return false;
    exchange_begin_inference(exchange, loaded->settings.name, format);
    return true;
}

static bool answer_with_page(struct exchange *exchange, const struct route *route,
                             const struct loaded_model *loaded, td_error *error) {
    route->write(&exchange->json, &exchange->session.service->registry, loaded);
    exchange->status = MHD_HTTP_OK;
    exchange->stage = STAGE_ANSWERED;
    return !exchange->json.failed || td_fail(error, TD_OVERLOADED, "no memory now for the reply");
}

static bool serve(struct exchange *exchange, const struct http_head *head,
                  const struct route *route, td_text model, td_error *error) {
    struct service *service = exchange->session.service;
    if (!route->is_constant && !request_admit(&exchange->head, error))
        return false;
    if (!route->is_constant && !service->ready)
        return td_fail(error, TD_OVERLOADED, "the daemon is still loading its models");
    if (!route->of_model)
        return answer_with_page(exchange, route, NULL, error);
    struct loaded_model *loaded = find_model(&service->registry, model, error);
    if (!loaded)
        return false;
    loaded_model_retain(loaded); /* or the memory that is taken for it could evict it */
    bool works = route->write ? answer_with_page(exchange, route, loaded, error)
                              : begin_inference(exchange, head, loaded, error);
    loaded_model_release(loaded);
    return works;
}

bool route_request(struct exchange *exchange, const struct http_head *head, const char **allowed) {
    td_text model;
    td_error error;
    const struct route *route = find_route(head->path, &model);
    const char *method = strcmp(head->method, "HEAD") == 0 ? "GET" : head->method;
    bool is_allowed = route && strcmp(method, route->method) == 0;
    bool is_public = route && route->is_public;
    if (is_allowed && !route->write)
        exchange_count_inference(exchange);
    unsigned refusal = check_access(exchange->session.service->settings, head, is_public, &error);
    if (refusal) {
        exchange_refuse(exchange, refusal, &error);
    } else if (!route) {
        td_error_set(&error, TD_NOT_FOUND, "there is no path %s; see /v2",
                     td_quote(td_text_of(head->path)).string);
        exchange_refuse(exchange, 0, &error);
    } else if (!is_allowed) {
        *allowed = route->method;
        td_error_set(&error, TD_INVALID_ARGUMENT, "this path takes %s", route->method);
        exchange_refuse(exchange, MHD_HTTP_METHOD_NOT_ALLOWED, &error);
    } else if (!serve(exchange, head, route, model, &error)) {
        exchange_refuse(exchange, 0, &error);
    }
    return !refusal && !is_public;
}
