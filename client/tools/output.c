#include "client/tools/output.h"

#include "client/tools/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The unfinished file's path, or empty. A signal handler can reach only a global. */
static char temporary_path[PATH_MAX];

static void remove_temporary_and_die(int number) {
    unlink(temporary_path);
    signal(number, SIG_DFL);
    raise(number);
}

static void remove_temporary_on_signals(void) {
    static const int endings[] = {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        /* What nohup or a shell had us ignore stays ignored. */
        if (signal(endings[i], remove_temporary_and_die) == SIG_IGN)
            signal(endings[i], SIG_IGN);
    }
    signal(SIGXFSZ, SIG_IGN);
}

static mode_t new_file_mode(void) {
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* These two return a descriptor, or -1 with errno set. */

static int open_temporary(const char *target, mode_t mode) {
    const char *slash = strrchr(target, '/');
    int folder_length = slash ? (int)(slash - target) + 1 : 0;
    remove_temporary_on_signals();
    snprintf(temporary_path, sizeof temporary_path, "%.*s.unfinished-XXXXXX", folder_length,
             target);
    int descriptor = mkostemp(temporary_path, O_CLOEXEC);
    if (descriptor < 0)
        temporary_path[0] = '\0';
    else
        fchmod(descriptor, mode); /* fails on file systems without modes, which is no loss */
    return descriptor;
}

static int open_descriptor(struct output *output) {
    struct stat old;
    if (strcmp(output->path, "-") == 0)
        return dup(STDOUT_FILENO);
    bool exists = stat(output->path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return open(output->path, O_WRONLY | O_CLOEXEC);
    if (exists ? access(output->path, W_OK) != 0 : errno != ENOENT)
        return -1;
    output->target = exists ? realpath(output->path, arena_allocate(PATH_MAX, 1)) : output->path;
    if (!output->target)
        return -1;
    return open_temporary(output->target, exists ? old.st_mode & 0777 : new_file_mode());
}

const char *output_format_name(const char *text, const char *usual, const char **path) {
    size_t length = strcspn(text, ":/");
    const char *dot = strrchr(basename(text), '.');
    /* A name such as 12:30.npy is a file's, so a prefix counts only where there is no ending. */
    bool has_prefix = !dot && text[length] == ':';
    *path = has_prefix ? text + length + 1 : text;
    return has_prefix ? arena_print("%.*s", (int)length, text) : dot ? dot + 1 : usual;
}

static bool cannot_write(const struct output *output, td_error *error) {
    return td_fail(error, TD_SYSTEM, "cannot write %s: %s", output->path, strerror(errno));
}

bool output_open(struct output *output, const char *path, td_error *error) {
    *output = (struct output){.path = path};
    int descriptor = open_descriptor(output);
    if (descriptor >= 0 && (output->stream = fdopen(descriptor, "wb")))
        return true;
    cannot_write(output, error);
    if (descriptor >= 0)
        close(descriptor);
    output_discard(output);
    return false;
}

bool output_write(struct output *output, const void *bytes, size_t size, td_error *error) {
    return size == 0 || fwrite(bytes, 1, size, output->stream) == size ||
           cannot_write(output, error);
}

bool output_commit(struct output *output, td_error *error) {
    bool written = fflush(output->stream) == 0 && !ferror(output->stream);
    /* Without the fsync, a crash could leave an empty file where a good one was. */
    if (written && output->target)
        written = fsync(fileno(output->stream)) == 0 && rename(temporary_path, output->target) == 0;
    if (written)
        temporary_path[0] = '\0';
    else
        cannot_write(output, error);
    output_discard(output);
    return written;
}

void output_discard(struct output *output) {
    if (output->stream)
        fclose(output->stream);
    if (output->target && temporary_path[0]) {
        unlink(temporary_path);
        temporary_path[0] = '\0';
    }
    *output = (struct output){0};
}
