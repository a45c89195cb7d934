#include "client/tools/argument.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef bool argument_parser(struct argument *storage, const char *name, const char *text,
                             td_arg *arg);

static bool parse_tensor(struct argument *storage, const char *name, const char *text,
                         td_arg *arg) {
    if (*text == '@') {
        *arg = td_named_arg(name, text + 1);
        return text[1] != '\0';
    }
    storage->source = text;
    *arg = td_tensor_arg(name, &storage->tensor);
    return *text != '\0';
}

static bool take_integer(const char **text, int64_t *integer) {
    char *end;
    errno = 0;
    *integer = strtoll(*text, &end, 10);
    bool found = end > *text && errno == 0;
    *text = end + strspn(end, " ");
    return found;
}

static bool parse_integer(struct argument *storage, const char *name, const char *text,
                          td_arg *arg) {
    if (!take_integer(&text, storage->integers))
        return false;
    *arg = td_int_arg(name, storage->integers[0]);
    return *text == '\0';
}

/* Brackets are allowed, so that a shape can be pasted as it was printed. */
static bool parse_integers(struct argument *storage, const char *name, const char *text,
                           td_arg *arg) {
    if (parse_integer(storage, name, text, arg))
        return true;
    const char *closing = *text == '[' ? "]" : *text == '(' ? ")" : "";
    size_t count = 0;
    for (text += strlen(closing); strcmp(text, closing) != 0; text += *text == ',') {
        if (count == TD_MAX_RANK || !take_integer(&text, &storage->integers[count++]) ||
            (*text != ',' && strcmp(text, closing) != 0))
            return false;
    }
    *arg = td_ints_arg(name, storage->integers, count);
    return true;
}

static bool parse_float(struct argument *storage, const char *name, const char *text, td_arg *arg) {
    (void)storage;
    char *end;
    errno = 0;
    double real = strtod(text, &end);
    bool overflow = errno == ERANGE && isinf(real);
    *arg = td_float_arg(name, real);
    return end > text && *end == '\0' && !overflow;
}

static bool parse_bool(struct argument *storage, const char *name, const char *text, td_arg *arg) {
    static const char *const spellings[] = {"false", "true", "0", "1", "no", "yes"};
    (void)storage;
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        if (strcasecmp(text, spellings[i]) == 0) {
            *arg = td_bool_arg(name, i % 2);
            return true;
        }
    }
    return false;
}

static const struct {
    const char *type;
    argument_parser *parse;
    const char *expected;
} parsers[] = {
    {"tensor", parse_tensor, "a file, a shape such as 8x64, or @NAME"},
    {"integer", parse_integer, "a signed 64-bit integer"},
    {"float", parse_float, "a number such as -0.5"},
    {"bool", parse_bool, "true or false"},
    {"pair", parse_integers, "an integer, or two with a comma"},
    {"pads", parse_integers, "an integer, or two or four with commas"},
    {"list", parse_integers, "up to 8 integers with commas"},
};

bool argument_parse(struct argument *storage, const struct parameter *wanted, const char *text,
                    td_arg *arg, td_error *error) {
    for (size_t i = 0; i < sizeof parsers / sizeof *parsers; i++) {
        if (strcmp(wanted->type, parsers[i].type) == 0)
            return parsers[i].parse(storage, wanted->name, text, arg) ||
                   td_fail(error, TD_INVALID_ARGUMENT, "%s: expected %s, got %s", wanted->name,
                           parsers[i].expected, td_quote(td_text_of(text)).string);
    }
    *arg = td_text_arg(wanted->name, text);
    return true;
}
