#include "client/lib/client.h"

#include "client/lib/encoder.h"
#include "client/lib/writer.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

enum { BUSY_WAIT_MS = 2, MAX_LATE_READS = 256 };

static bool is_open(const td_client *client) {
    return client->state >= CONNECTION_HANDSHAKE;
}

static bool is_starting(const td_client *client) {
    return client->state > CONNECTION_DOWN && client->state < CONNECTION_UP;
}

static bool has_output(const td_client *client) {
    return is_open(client) && td_writer_has_work(&client->requests, client->state != CONNECTION_UP);
}

static void complete(td_client *client, td_request *request) {
    if (request->spec.role == ROLE_CALLER) {
        td_retry_or_finish(client, request);
        return;
    }
    if (request->spec.role == ROLE_ATTACH)
        td_attach_completed(client, &request->reply);
    td_request_close(&client->requests, request);
}

static void fail_all(td_client *client, td_request_state state) {
    td_request *request;
    while ((request = td_request_first(&client->requests, state))) {
        if (request->reply.error.code == TD_OK)
            request->reply.error = client->failure;
        complete(client, request);
    }
}

/* Closes the socket, and fails or retries every request that depends on it. */
static void fail_connection(td_client *client, const td_error *cause) {
    if (cause->code != TD_DISCONNECTED) /* the daemon lives on */
        td_revoke_regions(client);
    client->failure = *cause;
    client->state = CONNECTION_DOWN;
    td_dialer_close(&client->dialer);
    td_reader_reset(&client->reader);
    td_region *region;
    LIST_FOREACH (region, &client->regions.list, in_list)
        region->number = 0;
    fail_all(client, REQUEST_SENT);
    fail_all(client, REQUEST_UNSENT);
    fail_all(client, REQUEST_UNBOUND);
}

/* Without a token it is a ping, which shows that none is needed, and that a daemon is behind the
 * balancer that may have accepted the connection. */
static bool start_handshake(td_client *client, td_error *error) {
    const char *token = client->dialer.token;
    td_request *handshake =
        td_encode_internal(&client->requests, ROLE_HANDSHAKE, token ? "auth" : "ping",
                           token ? TD_ARGS(td_text_arg("token", token)) : NULL, error);
    if (!handshake)
        return false;
    td_request_move_to_front(&client->requests, handshake);
    client->state = CONNECTION_HANDSHAKE;
    return true;
}

static void finish_handshake(td_client *client, td_request *handshake) {
    td_error error = handshake->reply.error;
    td_request_close(&client->requests, handshake);
    if (error.code == TD_UNAUTHENTICATED && !client->dialer.token)
        td_error_set(&error, TD_UNAUTHENTICATED,
                     "%s needs a token: set TENSORD_TOKEN_FILE or TENSORD_TOKEN",
                     client->dialer.address.text);
    if (error.code == TD_OK)
        client->state = CONNECTION_UP;
    else
        fail_connection(client, &error);
}

static void dial(td_client *client) {
    td_error error;
    td_dial_status status = td_dial(&client->dialer, &error);
    if (status == DIAL_PENDING || status == DIAL_BUSY) {
        client->state = status == DIAL_BUSY ? CONNECTION_BACKLOGGED : CONNECTION_CONNECTING;
    } else if (status == DIAL_CONNECTED && !client->dialer.address.is_tcp) {
        client->state = CONNECTION_UP;
        td_attach_all(client);
    } else if (status == DIAL_FAILED || !start_handshake(client, &error)) {
        fail_connection(client, &error);
    }
}

void td_connection_start(td_client *client) {
    client->connect_due_ms = now_ms() + client->settings.connect_timeout_ms;
    dial(client);
}

static bool lost(const td_client *client, const char *how, td_error *error) {
    return td_fail(error, TD_DISCONNECTED, "lost the connection to %s%s: %s",
                   client->dialer.address.text,
                   td_reader_in_message(&client->reader) ? " in the middle of a message" : "", how);
}

/* Sets `size` to 0 if there was nothing to read. */
static bool read_once(td_client *client, size_t *size, td_error *error) {
    struct iovec space;
    if (!td_reader_space(&client->reader, &space, error))
        return false;
    ssize_t got = recv(client->dialer.socket, space.iov_base, space.iov_len, 0);
    *size = got > 0 ? (size_t)got : 0;
    if (got > 0)
        return td_reader_advance(&client->reader, &client->requests, *size, error);
    if (got == 0)
        return lost(client, "the daemon closed it", error);
    return errno == EAGAIN || errno == EINTR || lost(client, strerror(errno), error);
}

static void complete_answered(td_client *client) {
    td_request *request;
    while ((request = td_request_first(&client->requests, REQUEST_ANSWERED)))
        (request->spec.role == ROLE_HANDSHAKE ? finish_handshake : complete)(client, request);
}

/* Returns whether there may be more to read. */
static bool receive(td_client *client) {
    td_error error;
    size_t size = 0;
    bool intact = read_once(client, &size, &error);
    complete_answered(client);
    if (!intact && client->state != CONNECTION_DOWN)
        fail_connection(client, &error);
    return size > 0 && client->state != CONNECTION_DOWN;
}

static void transmit(td_client *client) {
    int timeout_ms = client->settings.reply_timeout_ms;
    if (td_writer_flush(client->dialer.socket, &client->requests, client->state != CONNECTION_UP,
                        timeout_ms ? now_ms() + timeout_ms : TD_NEVER))
        return;
    /* The daemon may have sent responses, or a `fatal` with its reason, before it closed. */
    td_error error;
    lost(client, strerror(errno), &error);
    shutdown(client->dialer.socket, SHUT_RD);
    for (size_t size = 1; size > 0 && read_once(client, &size, &error);)
        continue;
    complete_answered(client);
    if (client->state != CONNECTION_DOWN)
        fail_connection(client, &error);
}

/* The request whose timeout comes first. */
static td_request *oldest_started(const td_client *client) {
    td_request *request = td_request_first(&client->requests, REQUEST_SENT);
    if (!request)
        request = td_request_first(&client->requests, REQUEST_UNSENT);
    return request && request->attempt.written > 0 ? request : NULL;
}

static int64_t due_ms_of(const td_request *request) {
    return request ? request->attempt.due_ms : TD_NEVER;
}

static int64_t next_due_ms(const td_client *client) {
    int64_t due_ms = MIN(due_ms_of(oldest_started(client)),
                         due_ms_of(td_request_first(&client->requests, REQUEST_BACKOFF)));
    return is_starting(client) ? MIN(due_ms, client->connect_due_ms) : due_ms;
}

/* Reads first, since the response may have been waiting in the socket while the caller was busy. */
static td_request *overdue(td_client *client, int64_t now) {
    for (int reads = 0; reads < MAX_LATE_READS; reads++) {
        if (due_ms_of(oldest_started(client)) > now || !receive(client))
            break;
    }
    td_request *request = oldest_started(client);
    return due_ms_of(request) <= now ? request : NULL;
}

/* The daemon may yet read the late request's tensors or send its result, so the connection is
 * closed. */
static void time_out(td_client *client, td_request *late) {
    td_error error;
    td_error_set(&late->reply.error, TD_TIMED_OUT, "no reply from %s within %d ms",
                 client->dialer.address.text, client->settings.reply_timeout_ms);
    late->attempt.is_last = true;
    td_revoke_regions(client);
    lost(client, "a request timed out", &error);
    fail_connection(client, late->spec.role == ROLE_HANDSHAKE ? &late->reply.error : &error);
}

static void act_on_timeouts(td_client *client) {
    if (next_due_ms(client) == TD_NEVER)
        return;
    int64_t now = now_ms();
    if (is_starting(client) && client->connect_due_ms <= now) {
        td_error error;
        td_error_set(&error, TD_TIMED_OUT, "cannot connect to %s within %d ms",
                     client->dialer.address.text, client->settings.connect_timeout_ms);
        fail_connection(client, &error);
    }
    td_request *request = overdue(client, now);
    if (request)
        time_out(client, request);
    while ((request = td_request_first(&client->requests, REQUEST_BACKOFF)) &&
           request->attempt.due_ms <= now)
        td_requeue(client, request);
}

static bool wants_to_start(const td_client *client) {
    return client->state == CONNECTION_DOWN &&
           (td_request_first(&client->requests, REQUEST_UNSENT) ||
            td_request_first(&client->requests, REQUEST_UNBOUND));
}

void td_progress(td_client *client, short events) {
    if (is_open(client) && events & (POLLIN | POLLHUP | POLLERR))
        receive(client);
    act_on_timeouts(client);
    if (client->state == CONNECTION_DRAINING && !oldest_started(client)) {
        td_error error;
        td_error_set(&error, TD_SHUTTING_DOWN, "the daemon is shutting down");
        fail_connection(client, &error);
    }
    if (wants_to_start(client))
        td_connection_start(client);
    else if (client->state == CONNECTION_BACKLOGGED || client->state == CONNECTION_CONNECTING)
        dial(client);
    td_bind_waiting(client);
    if (events & POLLOUT && has_output(client))
        transmit(client);
}

static int timeout_until(int64_t due_ms) {
    if (due_ms == TD_NEVER)
        return -1;
    int64_t left_ms = due_ms - now_ms();
    return left_ms < 0 ? 0 : (int)MIN(left_ms, INT_MAX);
}

td_watch td_watch_of(const td_client *client) {
    bool writes = client->state == CONNECTION_CONNECTING || has_output(client);
    td_watch watch = {.descriptor = client->dialer.socket,
                      .events = writes ? POLLIN | POLLOUT : POLLIN,
                      .timeout_ms = wants_to_start(client) ? 0 : timeout_until(next_due_ms(client)),
                      .generation = client->dialer.generation};
    if (client->state == CONNECTION_BACKLOGGED) {
        watch.descriptor = -1;
        watch.timeout_ms = BUSY_WAIT_MS;
    }
    return watch;
}

void td_connection_wait(td_client *client, int64_t until_ms) {
    td_watch watch = td_watch_of(client);
    /* Compared as unsigned, a timeout of -1 is the longest. */
    unsigned left_ms = (unsigned)timeout_until(until_ms);
    int timeout_ms = (int)MIN((unsigned)watch.timeout_ms, left_ms);
    struct pollfd target = {.fd = watch.descriptor, .events = watch.events};
    if (poll(&target, 1, timeout_ms) >= 0 || errno == EINTR) {
        td_progress(client, target.revents);
        return;
    }
    td_error error;
    td_error_set(&error, TD_SYSTEM, "cannot wait for the daemon: %s", strerror(errno));
    fail_connection(client, &error);
}
