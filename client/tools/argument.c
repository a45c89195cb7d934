#include "client/tools/argument.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef bool scalar_parser(const char *name, const char *text, td_arg *arg);

string_list string_list_of(const char *text, bool split) {
    string_list list = {arena_allocate(strlen(text) + 1, sizeof *list.items), 0};
    for (char *rest = arena_print("%s", text); rest;)
        list.items[list.count++] = strsep(&rest, split ? "," : "");
    return list;
}

static bool ends_number(const char *text, const char *end) {
    return end > text && end[strspn(end, " ")] == '\0';
}

static bool parse_integer(const char *name, const char *text, td_arg *arg) {
    char *end;
    errno = 0;
    *arg = td_int_arg(name, strtoll(text, &end, 10));
    return errno == 0 && ends_number(text, end);
}

static bool parse_float(const char *name, const char *text, td_arg *arg) {
    char *end;
    errno = 0;
    double real = strtod(text, &end);
    *arg = td_float_arg(name, real);
    return !(errno == ERANGE && isinf(real)) && ends_number(text, end);
}

bool argument_parse_number(const char *name, const char *text, td_arg *arg) {
    return parse_integer(name, text, arg) || parse_float(name, text, arg);
}

static bool parse_bool(const char *name, const char *text, td_arg *arg) {
    static const char *const spellings[] = {"false", "true", "0", "1", "no", "yes"};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        if (strcasecmp(text, spellings[i]) == 0) {
            *arg = td_bool_arg(name, i % 2);
            return true;
        }
    }
    return false;
}

/* Brackets and a last comma are allowed, so that a list can be pasted as Python printed it. */
static bool parse_list(scalar_parser *parse, size_t most, const char *name, const char *text,
                       td_arg *arg) {
    size_t length = strlen(text);
    if ((*text == '[' && text[length - 1] == ']') || (*text == '(' && text[length - 1] == ')'))
        text = arena_print("%.*s", (int)length - 2, text + 1);
    string_list list = string_list_of(text, true);
    list.count -= *list.items[list.count - 1] == '\0';
    td_arg *items = arena_allocate(list.count + 1, sizeof *items);
    for (size_t i = 0; i < list.count; i++) {
        if (i == most || !parse(name, list.items[i], &items[i]))
            return false;
    }
    *arg = td_list_arg(name, items);
    return true;
}

static const struct {
    const char *type;
    scalar_parser *parse;
    size_t most; /* items in a list; 0 if it is none */
    const char *expected;
} types[] = {
    {"integer", parse_integer, 0, "a signed 64-bit integer"},
    {"float", parse_float, 0, "a number such as -0.5"},
    {"bool", parse_bool, 0, "true or false"},
    {"pair", parse_integer, TD_MAX_RANK, "an integer, or two with a comma"},
    {"pads", parse_integer, TD_MAX_RANK, "an integer, or two or four with commas"},
    {"list", parse_integer, TD_MAX_RANK, "up to 8 integers with commas"},
    {"numbers", parse_float, SIZE_MAX, "a number, or several with commas"},
};

bool argument_parse(const struct parameter *parameter, const char *text, td_arg *arg,
                    td_error *error) {
    const char *name = parameter->name;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (strcmp(parameter->type, types[i].type) == 0)
            return types[i].parse(name, text, arg) ||
                   (types[i].most && parse_list(types[i].parse, types[i].most, name, text, arg)) ||
                   td_fail(error, TD_INVALID_ARGUMENT, "%s: expected %s, got %s", name,
                           types[i].expected, td_quote(td_text_of(text)).string);
    }
    *arg = td_text_arg(name, text);
    return true;
}
