#include "tests/server/raw.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60, READ_BYTES = 1 << 16, ENDLESS_PRODUCTS = 4000 };

static raw *raw_on(int socket) {
    assert_true(socket >= 0);
    raw *client = calloc(1, sizeof *client);
    client->socket = socket;
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    setsockopt(client->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(client->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    msgpack_unpacker_init(&client->unpacker, READ_BYTES);
    return client;
}

raw *raw_open(const test_daemon *daemon) {
    return raw_on(connect_to_path(daemon->path));
}

raw *raw_open_tcp(int port) {
    return raw_on(connect_to_port(port));
}

void raw_close(raw *client) {
    close(client->socket);
    msgpack_unpacked_destroy(&client->last);
    msgpack_unpacker_destroy(&client->unpacker);
    free(client);
}

void raw_write(raw *client, const void *bytes, size_t length) {
    assert_int_equal(send(client->socket, bytes, length, MSG_NOSIGNAL), length);
}

const char *formatted(const char *format, va_list arguments) {
    static char *text;
    free(text);
    assert_true(vasprintf(&text, format, arguments) >= 0);
    return text;
}

static void send_text(raw *client, const char *text) {
    msgpack_sbuffer bytes = {0};
    notation_pack(&bytes, text);
    raw_write(client, bytes.data, bytes.size);
    free(bytes.data);
}

void raw_send(raw *client, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_text(client, formatted(format, arguments));
    va_end(arguments);
}

void raw_send_descriptor(raw *client, const char *text, int descriptor) {
    msgpack_sbuffer bytes = {0};
    notation_pack(&bytes, text);
    union {
        char room[CMSG_SPACE(sizeof descriptor)];
        struct cmsghdr header;
    } control = {{0}};
    control.header = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(control.room + CMSG_LEN(0), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_iov = &(struct iovec){bytes.data, bytes.size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    assert_int_equal(sendmsg(client->socket, &message, MSG_NOSIGNAL), bytes.size);
    free(bytes.data);
}

void raw_send_endless(raw *client, int id, const char *options) {
    char *steps;
    size_t length;
    FILE *text = open_memstream(&steps, &length);
    fputs("{op init_uniform args {shape [1500 1500] stdv 0} as p0 store early}", text);
    for (int i = 0; i < ENDLESS_PRODUCTS; i++)
        fprintf(text, "{op matmul args {a p%d b p0} as p%d}", i, i + 1);
    fclose(text);
    raw_send(client, "[0 %d run [{steps [%s {op max_pool args {x p%d}}]} %s]]", id, steps,
             ENDLESS_PRODUCTS, options);
    free(steps);
}

const char *raw_receive(raw *client) {
    msgpack_unpacker *unpacker = &client->unpacker;
    msgpack_unpack_return status;
    while ((status = msgpack_unpacker_next(unpacker, &client->last)) == MSGPACK_UNPACK_CONTINUE) {
        msgpack_unpacker_reserve_buffer(unpacker, READ_BYTES);
        ssize_t length = read(client->socket, msgpack_unpacker_buffer(unpacker), READ_BYTES);
        if (length == 0 || (length < 0 && errno == ECONNRESET))
            return "closed";
        assert_true(length > 0);
        msgpack_unpacker_buffer_consumed(unpacker, (size_t)length);
    }
    assert_int_equal(status, MSGPACK_UNPACK_SUCCESS);
    return notation_show(&client->last.data);
}

void assert_starts(const char *text, const char *start) {
    if (strncmp(text, start, strlen(start)) != 0)
        fail_msg("expected %s..., got %s", start, text);
}

void raw_expect(raw *client, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    assert_starts(raw_receive(client), formatted(format, arguments));
    va_end(arguments);
}

const char *raw_outcome(raw *client, int id) {
    raw_expect(client, "[1 %d ", id);
    const msgpack_object *items = client->last.data.via.array.ptr;
    return notation_show(&items[items[2].type == MSGPACK_OBJECT_NIL ? 3 : 2]);
}

const char *raw_call(raw *client, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *call = strdup(formatted(format, arguments));
    va_end(arguments);
    raw_send(client, "[0 0 %s]", call);
    free(call);
    return raw_outcome(client, 0);
}

const char *http_fetch(int port, const char *request) {
    static char page[1 << 16];
    raw *scraper = raw_open_tcp(port);
    dprintf(scraper->socket, "%s HTTP/1.0\r\n\r\n", request);
    ssize_t length = recv(scraper->socket, page, sizeof page - 1, MSG_WAITALL);
    assert_true(length > 0);
    page[length] = '\0';
    raw_close(scraper);
    return page;
}

uint64_t raw_stat(raw *client, const char *key) {
    const char *stats = raw_call(client, "stats []");
    assert_contains(stats, key);
    return strtoull(strstr(stats, key) + strlen(key), NULL, 10);
}

void raw_await_stat(raw *client, const char *key, uint64_t wanted) {
    for (int waited_ms = 0; raw_stat(client, key) != wanted; waited_ms++) {
        if (waited_ms > PATIENCE_SECONDS * 1000)
            fail_msg("%s does not become %" PRIu64, key, wanted);
        usleep(1000);
    }
}

test_daemon common_daemon;

int start_common_daemon(void **state __attribute__((unused))) {
    common_daemon = daemon_start_with_tcp(DAEMON_FLAGS("--threads", "3"));
    return 0;
}

int stop_common_daemon(void **state __attribute__((unused))) {
    daemon_stop(&common_daemon);
    return 0;
}

int open_client(void **state) {
    *state = raw_open(&common_daemon);
    return 0;
}

int close_client(void **state) {
    raw_close(*state);
    return 0;
}
