#include "tests/daemon.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORDS = 64, START_TIMEOUT_MS = 60000 };

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

int free_port(void) {
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(probe, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(probe, (struct sockaddr *)&address, &size), 0);
    close(probe);
    return ntohs(address.sin_port);
}

static int dial(int family, const void *address, socklen_t size) {
    int dialed = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(dialed, (const struct sockaddr *)address, size) == 0)
        return dialed;
    close(dialed);
    return -1;
}

int connect_to_path(const char *path) {
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    snprintf(local.sun_path, sizeof local.sun_path, "%s", path);
    return dial(AF_UNIX, &local, sizeof local);
}

int connect_to_port(int port) {
    struct sockaddr_in remote = loopback(port);
    return dial(AF_INET, &remote, sizeof remote);
}

static bool has_connected(int probe) {
    return probe >= 0 && close(probe) == 0;
}

static void await_listeners(const test_daemon *daemon) {
    for (int waited_ms = 0; waited_ms < START_TIMEOUT_MS; waited_ms++) {
        if (has_connected(connect_to_path(daemon->path)) &&
            (!daemon->port || has_connected(connect_to_port(daemon->port))))
            return;
        if (waitpid(daemon->pid, NULL, WNOHANG) != 0)
            fail_msg("the daemon exited before it listened");
        usleep(1000);
    }
    fail_msg("the daemon does not listen");
}

void daemon_spawn(test_daemon *daemon, const char *const *flags) {
    const char *words[MAX_WORDS] = {getenv("TENSORD") ?: TENSORD_PROGRAM, "--listen",
                                    daemon->address};
    size_t count = 3;
    if (daemon->port) {
        words[count++] = "--listen";
        words[count++] = daemon->tcp_address;
    }
    if (*daemon->token_file) {
        words[count++] = "--token-file";
        words[count++] = daemon->token_file;
    }
    for (; flags && *flags; flags++) {
        assert_true(count + 1 < MAX_WORDS);
        words[count++] = *flags;
    }
    daemon->pid = fork();
    assert_true(daemon->pid >= 0);
    if (daemon->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execv(words[0], (char *const *)words);
        perror(words[0]);
        _exit(127);
    }
}

static void launch(test_daemon *daemon, const char *const *flags) {
    daemon_spawn(daemon, flags);
    await_listeners(daemon);
}

test_daemon daemon_prepare(int port) {
    test_daemon daemon = {.folder = "/tmp/tensord-test-XXXXXX", .port = port};
    assert_non_null(mkdtemp(daemon.folder));
    snprintf(daemon.path, sizeof daemon.path, "%s/socket", daemon.folder);
    snprintf(daemon.address, sizeof daemon.address, "unix:%s", daemon.path);
    snprintf(daemon.tcp_address, sizeof daemon.tcp_address, "tcp:127.0.0.1:%d", port);
    return daemon;
}

static test_daemon start(const char *const *flags, int port) {
    test_daemon daemon = daemon_prepare(port);
    launch(&daemon, flags);
    return daemon;
}

test_daemon daemon_start(const char *const *flags) {
    return start(flags, 0);
}

test_daemon daemon_start_with_tcp(const char *const *flags) {
    return start(flags, free_port());
}

test_daemon daemon_start_with_token(const char *file_text, const char *const *flags) {
    test_daemon daemon = daemon_prepare(free_port());
    snprintf(daemon.token_file, sizeof daemon.token_file, "%s/token", daemon.folder);
    write_text(daemon.token_file, file_text);
    launch(&daemon, flags);
    return daemon;
}

void daemon_stop(test_daemon *daemon) {
    assert_int_equal(kill(daemon->pid, SIGTERM), 0);
    daemon_wait(daemon);
}

void daemon_wait(test_daemon *daemon) {
    int status = -1;
    assert_int_equal(waitpid(daemon->pid, &status, 0), daemon->pid);
    assert_int_equal(status, 0);
    unlink(daemon->token_file);
    assert_int_equal(rmdir(daemon->folder), 0);
}

void daemon_restart(test_daemon *daemon, const char *const *flags) {
    assert_int_equal(kill(daemon->pid, SIGKILL), 0);
    assert_int_equal(waitpid(daemon->pid, NULL, 0), daemon->pid);
    launch(daemon, flags);
}

bool http_send_head(int socket, const char *path, const char *headers, size_t length) {
    char head[512];
    snprintf(head, sizeof head,
             "POST %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n%s"
             "Content-Length: %zu\r\n\r\n",
             path, headers, length);
    return send(socket, head, strlen(head), MSG_NOSIGNAL) > 0;
}

int http_receive(int socket, const char **body, size_t *length) {
    static char reply[1 << 20];
    ssize_t size = recv(socket, reply, sizeof reply - 1, MSG_WAITALL);
    if (size <= 0)
        return 0;
    reply[size] = '\0';
    assert_non_null(*body = strstr(reply, "\r\n\r\n"));
    *body += strlen("\r\n\r\n");
    *length = (size_t)(reply + size - *body);
    return (int)strtol(reply + strlen("HTTP/1.1"), NULL, 10);
}
