#include "client/lib/writer.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

enum { MAX_IOVECS = 256 };

typedef struct {
    struct iovec iovecs[MAX_IOVECS];
    size_t count, size;
    size_t skip; /* bytes of the first request that have left already */
} iovec_list;

static bool may_send(const td_request *request, bool held) {
    return request && (!held || request->attempt.written > 0 ||
                       request->spec.role == ROLE_HANDSHAKE || request->spec.role == ROLE_CANCEL);
}

bool td_writer_has_work(const td_requests *requests, bool held) {
    return may_send(td_request_first(requests, REQUEST_UNSENT), held);
}

static void add_iovec(iovec_list *out, const char *bytes, size_t size) {
    size_t skipped = out->skip < size ? out->skip : size;
    out->skip -= skipped;
    if (skipped == size || out->count == MAX_IOVECS)
        return;
    out->iovecs[out->count++] = (struct iovec){(char *)bytes + skipped, size - skipped};
    out->size += size - skipped;
}

static void add_request(iovec_list *out, const td_request *request) {
    const td_splice *splices = (const td_splice *)request->splices.bytes;
    size_t offset = 0;
    for (size_t i = 0; i < request->splices.size / sizeof *splices; i++) {
        if (splices[i].copied)
            continue;
        add_iovec(out, request->message.bytes + offset, splices[i].offset - offset);
        add_iovec(out, splices[i].bytes, splices[i].size);
        offset = splices[i].offset;
    }
    add_iovec(out, request->message.bytes + offset, request->message.size - offset);
}

/* A descriptor goes with the first byte of a write, so its request starts a new write. */
static void gather(iovec_list *out, const td_request *request, bool held) {
    out->count = out->size = 0;
    out->skip = request->attempt.written;
    do {
        add_request(out, request);
        request = TAILQ_NEXT(request, in_queue);
    } while (out->count < MAX_IOVECS && may_send(request, held) && request->spec.descriptor < 0);
}

static ssize_t send_iovecs(int socket, iovec_list *out, int descriptor) {
    struct msghdr message = {.msg_iov = out->iovecs, .msg_iovlen = out->count};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    if (descriptor >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = (struct cmsghdr *)control;
        header->cmsg_len = CMSG_LEN(sizeof descriptor);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL);
}

static void note_written(td_requests *requests, size_t size, int64_t due_ms) {
    while (size > 0) {
        td_request *request = td_request_first(requests, REQUEST_UNSENT);
        td_attempt *attempt = &request->attempt;
        if (attempt->written == 0)
            attempt->due_ms = due_ms;
        size_t left = request->spec.size - attempt->written;
        size_t part = size < left ? size : left;
        attempt->written += part;
        size -= part;
        if (part == left)
            td_request_move(requests, request, REQUEST_SENT);
    }
}

bool td_writer_flush(int socket, td_requests *requests, bool held, int64_t due_ms) {
    while (td_writer_has_work(requests, held)) {
        const td_request *first = td_request_first(requests, REQUEST_UNSENT);
        iovec_list out;
        gather(&out, first, held);
        ssize_t size =
            send_iovecs(socket, &out, first->attempt.written ? -1 : first->spec.descriptor);
        if (size < 0)
            return errno == EAGAIN || errno == EINTR;
        note_written(requests, (size_t)size, due_ms);
        if ((size_t)size < out.size)
            break;
    }
    return true;
}
