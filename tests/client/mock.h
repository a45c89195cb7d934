/* A daemon that says what a test tells it to. It lives on the test's own thread: the kernel's queue
 * takes the connection, and the test then plays both ends in turn. */
#pragma once

#include "tests/client/support.h"

typedef struct {
    test_daemon place; /* its folder and its address, with no process */
    int listener, socket;
    td_client *client;
    msgpack_unpacker *heard;
} mock;

/* Listens, and lets no more than `backlog` + 1 connections wait. */
mock mock_listen(int backlog);

/* Listens, and connects a client. */
mock mock_start(const td_settings *settings);
void mock_stop(mock *daemon);

/* Drives the client until it has sent another request, if need be on a new connection. Gives that
 * in notation, until the next call. */
const char *mock_hear(mock *daemon);

/* Drives the client until it has read this, or has hung up. */
void mock_say(mock *daemon, const char *notation);
void mock_say_bytes(mock *daemon, const char *bytes, size_t size);

void mock_hang_up(mock *daemon);
