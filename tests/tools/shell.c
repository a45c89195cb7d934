#include "tests/tools/shell.h"

#include "client/tools/elements.h"
#include "client/tools/input.h"
#include "client/tools/npy.h"

#include <fcntl.h>
#include <ftw.h>
#include <pty.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[32];
static test_daemon running;
static printed last;

int enter_scratch(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "/tmp/tensord-test-XXXXXX");
    unsetenv("TENSORD_TOKEN");
    unsetenv("TENSORD_TOKEN_FILE");
    setenv("TENSORD_ADDRESS", "unix:nobody", true);
    setenv("PATH", PROGRAM_FOLDER ":/usr/bin:/bin", true);
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int enter_scratch_with_daemon(void **state) {
    if (enter_scratch(state) != 0)
        return -1;
    running = daemon_start(NULL);
    return setenv("TENSORD_ADDRESS", running.address, true);
}

int leave_scratch_with_daemon(void **state) {
    daemon_stop(&running);
    return leave_scratch(state);
}

static void read_and_close(int descriptor, char *text, size_t capacity) {
    size_t used = 0;
    lseek(descriptor, 0, SEEK_SET);
    for (ssize_t size; (size = read(descriptor, text + used, capacity - 1 - used)) > 0;)
        used += (size_t)size;
    text[used] = '\0';
    close(descriptor);
}

static const printed *run(int wanted, const char *command, int err_writer, int err_reader) {
    int out = memfd_create("out", MFD_CLOEXEC), status = -1;
    fcntl(out, F_SETFL, O_APPEND);
    pid_t child = fork();
    if (child == 0) {
        dup2(out, STDOUT_FILENO);
        dup2(err_writer, STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    close(err_writer);
    assert_int_equal(waitpid(child, &status, 0), child);
    read_and_close(out, last.out, sizeof last.out);
    read_and_close(err_reader, last.err, sizeof last.err);
    /* A sanitizer exits with 1 too. */
    if (!WIFEXITED(status) || WEXITSTATUS(status) != wanted || strstr(last.err, "Sanitizer") ||
        strstr(last.err, "runtime error"))
        fail_msg("%s\nended with wait status %#x, not exit %d:\n%s%s", command, (unsigned)status,
                 wanted, last.err, last.out);
    return &last;
}

const printed *shell(int status, const char *format, ...) {
    char command[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    int err = memfd_create("err", MFD_CLOEXEC);
    fcntl(err, F_SETFL, O_APPEND);
    return run(status, command, dup(err), err);
}

const printed *shell_on_terminal(int status, const char *command) {
    int screen, terminal;
    assert_int_equal(openpty(&screen, &terminal, NULL, NULL, NULL), 0);
    return run(status, command, terminal, screen);
}

void write_npy(const char *path, const td_tensor *tensor) {
    npy_header header = npy_header_of(tensor);
    size_t size = td_tensor_bytes(tensor);
    char *bytes = malloc(header.size + size);
    memcpy(mempcpy(bytes, header.bytes, header.size), tensor->data, size);
    write_file(path, bytes, header.size + size);
    free(bytes);
}

bool load_tensor(const char *source, td_tensor *tensor, td_error *error) {
    struct input input = {source, "x"};
    struct file_cache cache = {0};
    bool loaded = input_load(&input, 1, &cache, error);
    if (loaded) {
        *tensor = input.tensor;
        assert_true(elements_allocate(tensor, error));
        if (input.is_view)
            elements_gather(tensor, input.tensor.data, input.strides);
        else
            memcpy(tensor->data, input.tensor.data, td_tensor_bytes(tensor));
    }
    free(input.storage.data);
    free(cache.file.bytes);
    return loaded;
}

void assert_file_holds(const char *path, const td_tensor *wanted) {
    td_tensor found = {0};
    td_error error;
    if (!load_tensor(path, &found, &error))
        fail_msg("%s", error.message);
    assert_int_equal(found.dtype, wanted->dtype);
    assert_string_equal(td_shape_phrase(&found).string, td_shape_phrase(wanted).string);
    assert_memory_equal(found.data, wanted->data, td_tensor_bytes(wanted));
    free(found.data);
}
