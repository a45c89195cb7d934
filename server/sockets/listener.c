#include "server/sockets/listener.h"

#include "server/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { ACCEPTS_A_TURN = 32, PAUSE_MS = 100 };

static void on_pending(uv_poll_t *poll, int status, int events);

static void take_spare(struct listener *listener) {
    if (listener->spare < 0)
        listener->spare = open("/", O_PATH | O_CLOEXEC);
}

static void resume(uv_timer_t *timer) {
    struct listener *listener = timer->data;
    take_spare(listener);
    for (size_t i = 0; i < listener->poll_count; i++)
        uv_poll_start(&listener->polls[i], UV_READABLE, on_pending);
}

static int accept_from(const struct endpoint *source) {
    return accept4(source->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

/* False, with errno, if there was none to be had. */
static bool accept_one(struct listener *listener, const struct endpoint *source) {
    int socket = accept_from(source);
    bool has_room = socket >= 0 || (errno != EMFILE && errno != ENFILE) || listener->spare < 0;
    if (!has_room) {
        close(listener->spare);
        listener->spare = -1;
        socket = accept_from(source);
    }
    int cause = errno;
    if (socket >= 0)
        listener->accepted(listener->context, socket, source->is_tcp, has_room);
    take_spare(listener);
    errno = cause;
    return socket >= 0;
}

static void on_pending(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct listener *listener = poll->data;
    int accepted = 0;
    while (accepted < ACCEPTS_A_TURN &&
           accept_one(listener, &listener->endpoints.items[poll - listener->polls]))
        accepted++;
    if (status == 0 && (accepted > 0 || errno == EAGAIN || errno == ECONNABORTED))
        return;
    /* The connection is still pending, and would keep the loop spinning. */
    log_event(LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    uv_poll_stop(poll);
    uv_timer_start(&listener->pause, resume, PAUSE_MS, 0);
}

bool listener_start(struct listener *listener, uv_loop_t *loop, accept_handler *accepted,
                    void *context, td_error *error) {
    listener->accepted = accepted;
    listener->context = context;
    listener->spare = -1;
    uv_timer_init(loop, &listener->pause);
    listener->pause.data = listener;
    for (; listener->poll_count < listener->endpoints.count; listener->poll_count++) {
        uv_poll_t *poll = &listener->polls[listener->poll_count];
        int status =
            uv_poll_init(loop, poll, listener->endpoints.items[listener->poll_count].socket);
        if (status != 0)
            return td_fail(error, TD_SYSTEM, "cannot watch a socket: %s", uv_strerror(status));
        poll->data = listener;
    }
    resume(&listener->pause);
    return true;
}

/* A socket that was passed in stays open, since its queue is for the next daemon. */
void listener_accept_last(struct listener *listener) {
    for (size_t i = 0; i < listener->endpoints.count; i++) {
        const struct endpoint *source = &listener->endpoints.items[i];
        if (source->path[0])
            shutdown(source->socket, SHUT_RD);
        for (int accepted = 0; accepted < SOMAXCONN && accept_one(listener, source);)
            accepted++;
    }
}

void listener_stop(struct listener *listener) {
    if (listener->accepted) {
        for (size_t i = 0; i < listener->poll_count; i++)
            uv_close((uv_handle_t *)&listener->polls[i], NULL);
        uv_close((uv_handle_t *)&listener->pause, NULL);
        if (listener->spare >= 0)
            close(listener->spare);
        listener->accepted = NULL;
    }
    endpoints_close(&listener->endpoints);
}
