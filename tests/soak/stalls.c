#include "tests/soak/models.h"
#include "tests/soak/soak.h"

#include <poll.h>
#include <sys/socket.h>

#define AUTH "[0, 1, auth, [{token: " TOKEN "}]]"
#define ENDLESS_STREAM \
    "[0, 2, pad, [{x: {dtype: uint8, shape: [1, 1], data: *1}, pads: 100000}, {stream: true}]]"
#define ENDLESS_TOKENS "{dtype: int64, shape: [1, 1], data: <ffffffffffffffff>}"
#define ENDLESS_LOOP \
    "[0, 2, infer, [{model: " LOOPING_MODEL ", inputs: {tokens: " ENDLESS_TOKENS "}}]]"
#define PUT "[0, 3, put, [{name: x, tensor: {dtype: uint8, shape: [90000], data: *90000}}]]"

void stall(const test_daemon *daemon) {
    int socket = random_chance(0.5) ? connect_to_port(daemon->port) : connect_to_path(daemon->path);
    assert_true(socket >= 0);
    /* All end in half a request, since what comes before it may be refused. */
    static const char *const talks[] = {AUTH PUT, AUTH ENDLESS_STREAM PUT, AUTH ENDLESS_LOOP PUT};
    msgpack_sbuffer bytes = notation_bytes(talks[random_between(0, COUNT_OF(talks) - 1)]);
    size_t size = bytes.size - (size_t)random_between(1000, 90000);
    assert_true(send(socket, bytes.data, size, MSG_NOSIGNAL) > 0);
    msgpack_sbuffer_destroy(&bytes);
    await_hang_up(socket);
}

/* Over TCP the hang-up may be queued behind what is unread. Then only a write shows it, and this
 * trickle is too slow to count as progress. */
void await_hang_up(int socket) {
    struct pollfd hang_up = {socket, POLLRDHUP};
    for (int waited_ms = 0; poll(&hang_up, 1, 250) == 0; waited_ms += 250) {
        assert_true(waited_ms < PATIENCE_MS);
        send(socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    close(socket);
    scores->stalled++;
}
