#include "proto/token.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Reads until a line has ended, since a pipe gives it in parts. -1 on failure, with errno. */
static ssize_t read_start(const char *path, char *start, size_t capacity) {
    int file = (int)TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC));
    if (file < 0)
        return -1;
    size_t length = 0;
    ssize_t size = 1;
    while (size > 0 && !memchr(start, '\n', length)) {
        size = TEMP_FAILURE_RETRY(read(file, start + length, capacity - length));
        length += size > 0 ? (size_t)size : 0;
    }
    close(file);
    return size < 0 ? -1 : (ssize_t)length;
}

bool td_token_read(const char *path, char token[TD_MAX_TOKEN_BYTES + 1], td_error *error) {
    char start[2 * TD_MAX_TOKEN_BYTES] = ""; /* with room for a mark and for blanks */
    td_phrase file = td_quote(td_text_of(path));
    ssize_t size = read_start(path, start, sizeof start - 1);
    if (size < 0)
        return td_fail(error, TD_SYSTEM, "cannot read the token from %s: %s", file.string,
                       strerror(errno));

    const char *line = start + td_mark_length(start);
    size_t length = strcspn(line, "\r\n");
    if (line + length < start + size && line[length] == '\0')
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the token in %s has a zero byte; if that file is UTF-16, save it as UTF-8",
                       file.string);
    bool is_cut = line + length == start + sizeof start - 1;
    size_t indent = strspn(line, " \t");
    line += indent, length -= indent;
    while (length > 0 && isblank((unsigned char)line[length - 1]))
        length--;
    if (length == 0 || length > TD_MAX_TOKEN_BYTES || is_cut)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the first line of %s holds no token of 1 to %d bytes", file.string,
                       TD_MAX_TOKEN_BYTES);
    memcpy(token, line, length);
    token[length] = '\0';
    return true;
}
