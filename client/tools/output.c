#include "client/tools/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The unfinished file's path, or empty. A signal handler can reach only a global. */
static char draft[PATH_MAX];

static void remove_draft_and_die(int number) {
    unlink(draft);
    signal(number, SIG_DFL);
    raise(number);
}

static void guard_draft(void) {
    static const int endings[] = {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        /* What nohup or a shell had us ignore stays ignored. */
        if (signal(endings[i], remove_draft_and_die) == SIG_IGN)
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

static int open_draft(const char *place, mode_t mode) {
    const char *slash = strrchr(place, '/');
    int folder_length = slash ? (int)(slash - place) + 1 : 0;
    guard_draft();
    snprintf(draft, sizeof draft, "%.*s.unfinished-XXXXXX", folder_length, place);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        draft[0] = '\0';
    else
        fchmod(descriptor, mode); /* fails on file systems without modes, which is no loss */
    return descriptor;
}

static int open_descriptor(output_file *output) {
    struct stat old;
    if (strcmp(output->path, "-") == 0)
        return dup(STDOUT_FILENO);
    bool exists = stat(output->path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return open(output->path, O_WRONLY | O_CLOEXEC);
    if (exists ? access(output->path, W_OK) != 0 : errno != ENOENT)
        return -1;
    output->place = exists ? realpath(output->path, NULL) : strdup(output->path);
    if (!output->place)
        return -1;
    return open_draft(output->place, exists ? old.st_mode & 0777 : new_file_mode());
}

static bool cannot_write(const output_file *output, td_error *error) {
    return td_fail(error, TD_SYSTEM, "cannot write %s: %s", output->path, strerror(errno));
}

bool output_open(output_file *output, const char *path, td_error *error) {
    *output = (output_file){.path = path};
    int descriptor = open_descriptor(output);
    if (descriptor >= 0 && (output->stream = fdopen(descriptor, "wb")))
        return true;
    cannot_write(output, error);
    if (descriptor >= 0)
        close(descriptor);
    output_discard(output);
    return false;
}

bool output_write(output_file *output, const void *bytes, size_t size, td_error *error) {
    return size == 0 || fwrite(bytes, 1, size, output->stream) == size ||
           cannot_write(output, error);
}

bool output_commit(output_file *output, td_error *error) {
    bool written = fflush(output->stream) == 0 && !ferror(output->stream);
    /* Without the fsync, a crash could leave an empty file where a good one was. */
    if (written && output->place)
        written = fsync(fileno(output->stream)) == 0 && rename(draft, output->place) == 0;
    if (written)
        draft[0] = '\0';
    else
        cannot_write(output, error);
    output_discard(output);
    return written;
}

void output_discard(output_file *output) {
    if (output->stream)
        fclose(output->stream);
    if (output->place && draft[0]) {
        unlink(draft);
        draft[0] = '\0';
    }
    free(output->place);
    *output = (output_file){0};
}
