#include "server/sockets/socket.h"

#include "server/base/disposal.h"
#include "server/base/units.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    KEEPALIVE_IDLE_SECONDS = 60,
    KEEPALIVE_INTERVAL_SECONDS = 10,
    DESCRIPTORS_A_READ = MAX_DESCRIPTORS + 1, /* enough to see that there are too many */
    PIECES_A_WRITE = 64,
};

static void set_option(int socket, int level, int name, int setting) {
    setsockopt(socket, level, name, &setting, sizeof setting);
}

void socket_tune_tcp(int socket) {
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, true);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, true);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
}

td_phrase socket_peer(int socket) {
    td_phrase peer = {"an unknown peer"};
    struct sockaddr_storage address = {0};
    struct ucred user;
    socklen_t address_length = sizeof address, user_length = sizeof user;
    if (getpeername(socket, (struct sockaddr *)&address, &address_length) != 0)
        return peer;
    if (address.ss_family != AF_UNIX)
        getnameinfo((struct sockaddr *)&address, address_length, peer.string, sizeof peer.string,
                    NULL, 0, NI_NUMERICHOST);
    else if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &user, &user_length) == 0)
        snprintf(peer.string, sizeof peer.string, "process %d of user %u", user.pid, user.uid);
    return peer;
}

bool socket_peer_is_owner(int socket) {
    struct ucred user;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &user, &(socklen_t){sizeof user}) == 0 &&
           (user.uid == geteuid() || user.uid == 0);
}

static socket_status status_of(ssize_t result, size_t *bytes) {
    *bytes = result > 0 ? (size_t)result : 0;
    if (result < 0)
        return errno == EAGAIN || errno == EINTR ? SOCKET_OK : SOCKET_GONE;
    return result == 0 ? SOCKET_ENDED : SOCKET_OK;
}

static bool queue_descriptors(struct msghdr *header, descriptor_queue *queue, td_error *error) {
    bool fits = true;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int descriptor;
            memcpy(&descriptor, CMSG_DATA(part) + at, sizeof descriptor);
            fits &= descriptors_push(queue, descriptor, error);
        }
    }
    if (header->msg_flags & MSG_CTRUNC)
        fits &= descriptors_push(queue, LOST_DESCRIPTOR, error);
    return fits;
}

socket_status socket_receive(int socket, struct iovec room, size_t *bytes,
                             descriptor_queue *descriptors, td_error *error) {
    alignas(struct cmsghdr) char control[CMSG_SPACE(DESCRIPTORS_A_READ * sizeof(int))];
    struct msghdr header = {.msg_iov = &room,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    socket_status status = status_of(recvmsg(socket, &header, MSG_CMSG_CLOEXEC), bytes);
    return *bytes == 0 || queue_descriptors(&header, descriptors, error) ? status : SOCKET_FATAL;
}

socket_status socket_discard(int socket, struct iovec room, size_t *bytes) {
    descriptor_queue descriptors = {0};
    td_error too_many;
    socket_status status = socket_receive(socket, room, bytes, &descriptors, &too_many);
    descriptors_clear(&descriptors);
    return status == SOCKET_FATAL ? SOCKET_OK : status;
}

socket_status socket_send(int socket, struct output *output, size_t *bytes) {
    struct iovec pieces[PIECES_A_WRITE];
    struct msghdr header = {.msg_iov = pieces,
                            .msg_iovlen = output_gather(output, pieces, PIECES_A_WRITE)};
    socket_status status = status_of(sendmsg(socket, &header, MSG_NOSIGNAL), bytes);
    output_consume(output, *bytes);
    return status;
}

bool socket_send_fatal(int socket, const td_error *error) {
    short_message packed = pack_fatal(error);
    return send(socket, packed.bytes, packed.length, MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

void socket_send_http_error(int socket, const char *status, const char *message) {
    char reply[512];
    snprintf(reply, sizeof reply,
             "HTTP/1.1 %s\r\nConnection: close\r\nContent-Type: application/json\r\n"
             "Content-Length: %zu\r\n\r\n{\"error\":\"%s\"}",
             status, strlen("{\"error\":\"\"}") + strlen(message), message);
    send(socket, reply, strlen(reply), MSG_NOSIGNAL);
}

bool socket_has_unacknowledged(int socket) {
    int bytes = 0;
    return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

bool socket_has_unread(int socket) {
    int bytes = 0;
    return ioctl(socket, SIOCINQ, &bytes) == 0 && bytes > 0;
}

bool socket_has_hung_up(int socket) {
    return poll(&(struct pollfd){.fd = socket}, 1, 0) > 0;
}

void socket_close(int socket) {
    if (socket_has_unread(socket))
        dispose_of_descriptor(socket);
    else
        close(socket);
}
