/* A client on a bare socket that speaks in notation.h's text. Anything amiss fails the test. */
#pragma once

#include "tests/daemon.h"
#include "tests/notation.h"

#define RAW_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

/* A tensor, the arguments of a call on it, and that call's result. */
#define TINY "{dtype uint8 shape [1 2] data <0102>}"
#define PAD_TINY "{x " TINY " pads [0 1]}"
#define PADDED_TINY "{dtype uint8 shape [1 4] data <00010200>}"

#define MEBIBYTE "{dtype uint8 shape [1024 1024] data #1048576}"

/* The method and params of a stream of 16 GiB. */
#define VAST_STREAM "pad [{x " TINY " pads [0 8589934592]} {stream true}]"

typedef struct {
    int socket;
    msgpack_unpacker unpacker;
    msgpack_unpacked last; /* the message that was received last */
} raw;

raw *raw_open(const test_daemon *daemon);
raw *raw_open_tcp(int port);
void raw_close(raw *client);

/* As vsprintf. The text lasts until the next call. */
__attribute__((format(printf, 1, 0))) const char *formatted(const char *format, va_list arguments);

void raw_write(raw *client, const void *bytes, size_t length);

/* Sends any number of messages in one write. */
void raw_send(raw *client, const char *format, ...) RAW_PRINTF(2);
void raw_send_descriptor(raw *client, const char *text, int descriptor);

/* Sends a `run` that stores, and would take minutes. */
void raw_send_endless(raw *client, int id, const char *options);

/* The next message, or "closed". */
const char *raw_receive(raw *client);

/* The next message starts with this. */
void raw_expect(raw *client, const char *format, ...) RAW_PRINTF(2);

/* The next message is the response with this id. Gives its result, or its error. */
const char *raw_outcome(raw *client, int id);

/* Sends "METHOD PARAMS" with the id 0, and gives the result, or the error. */
const char *raw_call(raw *client, const char *format, ...) RAW_PRINTF(2);

/* Sends a request such as "GET /metrics", and gives the whole response. */
const char *http_fetch(int port, const char *request);

void assert_starts(const char *text, const char *start);

uint64_t raw_stat(raw *client, const char *key);
void raw_await_stat(raw *client, const char *key, uint64_t wanted);

/* For a group of tests: each gets a fresh connection to one daemon, as its state. */
extern test_daemon common_daemon;
int start_common_daemon(void **state);
int stop_common_daemon(void **state);
int open_client(void **state);
int close_client(void **state);
#define CLIENT_TEST(name) cmocka_unit_test_setup_teardown(name, open_client, close_client)
