#include "server/sockets/listener.h"

#include "server/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { ACCEPTS_A_TURN = 32, PAUSE_MS = 100 };

static void on_pending(uv_poll_t *poll, int status, int events);

static void take_spare(listener *door) {
    if (door->spare < 0)
        door->spare = open("/", O_PATH | O_CLOEXEC);
}

static void resume(uv_timer_t *timer) {
    listener *door = timer->data;
    take_spare(door);
    for (size_t i = 0; i < door->poll_count; i++)
        uv_poll_start(&door->polls[i], UV_READABLE, on_pending);
}

static int accept_from(const endpoint *source) {
    return accept4(source->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

/* False, with errno, if there was none to be had. */
static bool accept_one(listener *door, const endpoint *source) {
    int socket = accept_from(source);
    bool has_room = socket >= 0 || (errno != EMFILE && errno != ENFILE) || door->spare < 0;
    if (!has_room) {
        close(door->spare);
        door->spare = -1;
        socket = accept_from(source);
    }
    int cause = errno;
    if (socket >= 0)
        door->accepted(door->context, socket, source->is_tcp, has_room);
    take_spare(door);
    errno = cause;
    return socket >= 0;
}

static void on_pending(uv_poll_t *poll, int status, int events) {
    (void)events;
    listener *door = poll->data;
    int accepted = 0;
    while (accepted < ACCEPTS_A_TURN &&
           accept_one(door, &door->endpoints.items[poll - door->polls]))
        accepted++;
    if (status == 0 && (accepted > 0 || errno == EAGAIN || errno == ECONNABORTED))
        return;
    /* The connection is still pending, and would keep the loop spinning. */
    log_event(LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    uv_poll_stop(poll);
    uv_timer_start(&door->pause, resume, PAUSE_MS, 0);
}

bool listener_start(listener *door, uv_loop_t *loop, accept_handler *accepted, void *context,
                    td_error *error) {
    door->accepted = accepted;
    door->context = context;
    door->spare = -1;
    uv_timer_init(loop, &door->pause);
    door->pause.data = door;
    for (; door->poll_count < door->endpoints.count; door->poll_count++) {
        uv_poll_t *poll = &door->polls[door->poll_count];
        int status = uv_poll_init(loop, poll, door->endpoints.items[door->poll_count].socket);
        if (status != 0)
            return td_fail(error, TD_SYSTEM, "cannot watch a socket: %s", uv_strerror(status));
        poll->data = door;
    }
    resume(&door->pause);
    return true;
}

void listener_stop(listener *door) {
    if (door->accepted) {
        for (size_t i = 0; i < door->poll_count; i++)
            uv_close((uv_handle_t *)&door->polls[i], NULL);
        uv_close((uv_handle_t *)&door->pause, NULL);
        if (door->spare >= 0)
            close(door->spare);
        door->accepted = NULL;
    }
    endpoints_close(&door->endpoints);
}
