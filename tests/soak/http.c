/* The soak's HTTP clients, which use the folder's models. */
#include "proto/tensor.h"
#include "tests/soak/models.h"
#include "tests/soak/soak.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#define PATH_OF(model) "/v2/models/" model "/infer"
#define AUTHORIZATION "Authorization: Bearer " TOKEN "\r\n"

enum { MOST_TOKENS = 64 };

/* Chooses the tokens, all but the last. */
static const char *body_for(const td_tensor *tokens, int64_t last, const char *parameters) {
    static char body[1024];
    int64_t count = td_tensor_count(tokens), *ids = tokens->data;
    char *end = body + sprintf(body,
                               "{\"parameters\":{%s},\"inputs\":[{\"name\":\"tokens\",\"datatype\":"
                               "\"INT64\",\"shape\":%s,\"data\":",
                               parameters, td_shape_phrase(tokens).string);
    for (int64_t i = 0; i < count; i++) {
        ids[i] = i + 1 == count ? last : random_between(0, VOCABULARY - 1);
        end += sprintf(end, "%c%d", i ? ',' : '[', (int)ids[i]);
    }
    sprintf(end, "]}]}");
    return body;
}

static void verify(const td_tensor *tokens, const char *reply, size_t length, bool is_binary) {
    static float y[MOST_TOKENS * WIDTH];
    size_t count = (size_t)td_tensor_count(tokens) * WIDTH;
    if (is_binary) {
        assert_true(length > count * sizeof *y);
        memcpy(y, reply + length - count * sizeof *y, count * sizeof *y);
    } else {
        char *next = strstr(reply, "\"data\":[");
        assert_non_null(next);
        next += strlen("\"data\":");
        for (size_t i = 0; i < count; i++)
            y[i] = strtof(next + 1, &next);
        assert_string_equal(next, "]}]}");
    }
    verify_and_count(tokens, &(td_tensor){.data = y});
    scores->answered_over_http++;
}

/* Sends the body in two parts, sometimes with a pause. Returns the socket. */
static int post(int port, const char *path, const char *body) {
    size_t length = strlen(body), first = (size_t)random_between(0, (int64_t)length);
    int socket = connect_to_port(port);
    assert_true(socket >= 0 && http_send_head(socket, path, AUTHORIZATION, length));
    assert_int_equal(send(socket, body, first, MSG_NOSIGNAL), first);
    usleep(random_chance(0.1) ? 20000 : 0);
    assert_int_equal(send(socket, body + first, length - first, MSG_NOSIGNAL), length - first);
    return socket;
}

/* The folder's models come and go, and another client may have filled the memory. */
static bool is_excused(int status) {
    return status == 404 || status == 503;
}

/* Its deadline ends it, or else the client's hanging up. */
static void post_an_endless_loop(int port, const td_tensor *tokens) {
    bool has_deadline = random_chance(0.5);
    const char *body = body_for(tokens, ENDLESS_TOKEN, has_deadline ? "\"timeout\":3000" : "");
    int socket = post(port, PATH_OF(LOOPING_MODEL), body);
    if (has_deadline) {
        int status = http_receive(socket, &body, &(size_t){0});
        assert_true(status == 504 || is_excused(status));
        scores->endless_over_http += status == 504;
    } else {
        usleep((useconds_t)random_between(0, 5000));
    }
    close(socket);
}

/* The last token of a spoiled one is not in the vocabulary. */
static void post_an_inference(int port, const td_tensor *tokens) {
    bool is_binary = random_chance(0.5), is_spoiled = random_chance(0.1);
    bool is_hurried = !is_binary && random_chance(0.2);
    const char *body = body_for(tokens, is_spoiled ? VOCABULARY : random_between(0, VOCABULARY - 1),
                                is_binary    ? "\"binary_data_output\":true"
                                : is_hurried ? "\"timeout\":1"
                                             : "");
    int socket =
        post(port, random_chance(0.7) ? PATH_OF(BATCHED_MODEL) : PATH_OF(LOOPING_MODEL), body);
    if (random_chance(0.9)) {
        size_t length;
        int status = http_receive(socket, &body, &length);
        if (status == 200 && !is_spoiled)
            verify(tokens, body, length, is_binary);
        else if (!is_excused(status) && !(status == 504 && is_hurried))
            assert_int_equal(status, is_spoiled ? 400 : 200);
    }
    close(socket);
}

void visit_over_http(int port) {
    int64_t ids[MOST_TOKENS];
    td_tensor tokens = {TD_INT64, 2, {random_between(1, 4), random_between(1, 16)}, ids};
    (random_chance(0.1) ? post_an_endless_loop : post_an_inference)(port, &tokens);
}

void stall_over_http(int port) {
    int socket = connect_to_port(port);
    assert_true(socket >= 0 &&
                http_send_head(socket, PATH_OF(BATCHED_MODEL), AUTHORIZATION, 60000));
    await_hang_up(socket);
}
