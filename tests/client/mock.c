#include "tests/client/mock.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

mock mock_listen(int backlog) {
    mock daemon = {.place = daemon_prepare(0), .socket = -1};
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    snprintf(local.sun_path, sizeof local.sun_path, "%s", daemon.place.path);
    daemon.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(daemon.listener, (struct sockaddr *)&local, sizeof local), 0);
    assert_int_equal(listen(daemon.listener, backlog), 0);
    daemon.heard = msgpack_unpacker_new(1 << 16);
    return daemon;
}

mock mock_start(const td_settings *settings) {
    mock daemon = mock_listen(8);
    daemon.client = connect_to(daemon.place.address, settings);
    daemon.socket = accept4(daemon.listener, NULL, NULL, SOCK_NONBLOCK);
    return daemon;
}

void mock_hang_up(mock *daemon) {
    if (daemon->socket >= 0)
        close(daemon->socket);
    daemon->socket = -1;
    msgpack_unpacker_free(daemon->heard);
    daemon->heard = msgpack_unpacker_new(1 << 16);
}

void mock_stop(mock *daemon) {
    td_close(daemon->client);
    mock_hang_up(daemon);
    msgpack_unpacker_free(daemon->heard);
    close(daemon->listener);
    assert_int_equal(unlink(daemon->place.path), 0);
    assert_int_equal(rmdir(daemon->place.folder), 0);
}

static void read_some(mock *daemon) {
    if (daemon->socket < 0)
        daemon->socket = accept4(daemon->listener, NULL, NULL, SOCK_NONBLOCK);
    assert_true(msgpack_unpacker_reserve_buffer(daemon->heard, 1 << 16));
    ssize_t size = read(daemon->socket, msgpack_unpacker_buffer(daemon->heard), 1 << 16);
    if (size > 0)
        msgpack_unpacker_buffer_consumed(daemon->heard, (size_t)size);
    else if (size == 0)
        mock_hang_up(daemon);
    else
        usleep(200);
}

const char *mock_hear(mock *daemon) {
    msgpack_unpacked request;
    msgpack_unpacked_init(&request);
    while (msgpack_unpacker_next(daemon->heard, &request) != MSGPACK_UNPACK_SUCCESS) {
        td_progress(daemon->client, POLLIN | POLLOUT);
        read_some(daemon);
    }
    const char *text = notation_show(&request.data);
    msgpack_unpacked_destroy(&request);
    return text;
}

void mock_say_bytes(mock *daemon, const char *bytes, size_t size) {
    for (bool unread = true; size > 0 || unread;) {
        ssize_t sent = send(daemon->socket, bytes, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return;
        bytes += sent > 0 ? sent : 0;
        size -= sent > 0 ? (size_t)sent : 0;
        unread = poll(&(struct pollfd){td_watch_of(daemon->client).descriptor, POLLIN, 0}, 1, 0);
        td_progress(daemon->client, POLLIN);
    }
}

void mock_say(mock *daemon, const char *notation) {
    msgpack_sbuffer bytes = notation_bytes(notation);
    mock_say_bytes(daemon, bytes.data, bytes.size);
    msgpack_sbuffer_destroy(&bytes);
}
