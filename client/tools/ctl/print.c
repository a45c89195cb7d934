#include "client/tools/ctl/print.h"

#include "proto/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

/* Then fills up with blanks to `width`. */
static void print_text(const char *string, size_t width) {
    for (td_text rest = td_text_of(string); rest.length > 0;) {
        char escaped[256];
        size_t taken = td_escape(rest, escaped, sizeof escaped);
        fputs(escaped, stdout);
        rest = (td_text){rest.bytes + taken, rest.length - taken};
    }
    printf("%*s", (int)(width - MIN(width, strlen(string))), "");
}

static void print_value(const td_value *value) {
    if (value->type == TD_INT) {
        printf("%" PRId64, value->integer);
    } else if (value->type == TD_FLOAT) {
        printf("%g", value->real);
    } else if (value->type == TD_BOOL) {
        fputs(value->integer ? "true" : "false", stdout);
    } else if (value->type == TD_LIST) {
        putchar('[');
        for (size_t i = 0; i < value->count; i++) {
            fputs(i ? ", " : "", stdout);
            print_value(&value->items[i]);
        }
        putchar(']');
    } else {
        print_text(value->text, 0);
    }
}

static size_t widest_key(const td_value *map) {
    size_t widest = 0;
    for (size_t i = 0; i < map->count; i++)
        widest = MAX(widest, strlen(map->items[i].key));
    return widest;
}

/* As YAML, which people and scripts both read. */
static void print_map(const td_value *map, int indent) {
    for (const td_value *item = map->items; item < map->items + map->count; item++) {
        printf("%*s", indent, "");
        print_text(item->key, 0);
        fputs(item->type == TD_MAP ? ":\n" : ": ", stdout);
        if (item->type == TD_MAP) {
            print_map(item, indent + 2);
        } else {
            print_value(item);
            putchar('\n');
        }
    }
}

/* A line for each entry of a map of maps: its key, and one or two of its members. */
static void print_table(const td_value *map, const char *first, const char *second) {
    size_t width = widest_key(map) + 1;
    for (size_t i = 0; i < map->count; i++) {
        print_text(map->items[i].key, width);
        putchar(' ');
        print_value(td_member(&map->items[i], first));
        if (second) {
            putchar(' ');
            print_value(td_member(&map->items[i], second));
        }
        putchar('\n');
    }
}

void print_shape(const td_tensor *tensor) {
    printf("%s %s\n", td_dtype_name(tensor->dtype), td_shape_phrase(tensor).string);
}

void print_reply(const char *method, const td_reply *reply) {
    const td_value *value = &reply->value;
    if (reply->tensor.dtype) {
        print_shape(&reply->tensor);
    } else if (value->type == TD_MAP) {
        if (strcmp(method, "ops") == 0)
            print_table(value, "summary", NULL);
        else if (strcmp(method, "list") == 0)
            print_table(value, "dtype", "shape");
        else
            print_map(value, 0);
    } else if (value->type != TD_NIL) {
        print_value(value);
        putchar('\n');
    }
}

static void print_parameter(const struct parameter *shown, size_t name_width) {
    fputs("  ", stdout);
    print_text(shown->name, name_width + 2);
    print_text(shown->type, sizeof "integer ");
    print_text(shown->summary, 0);
    if (shown->choices) {
        fputs("; one of ", stdout);
        print_value(shown->choices);
    }
    if (shown->fallback) {
        fputs("; default ", stdout);
        print_value(shown->fallback);
    }
    putchar('\n');
}

void print_signature(const struct signature *method) {
    size_t name_width = 0;
    fputs("Usage: tensorctl ", stdout);
    print_text(method->name, 0);
    for (size_t i = 0; i < method->count; i++) {
        const struct parameter *shown = &method->parameters[i];
        fputs(shown->required ? " " : " [", stdout);
        print_text(shown->name, 0);
        fputs(shown->required ? "=..." : "=...]", stdout);
        name_width = MAX(name_width, strlen(shown->name));
    }
    fputs("\n\n", stdout);
    print_text(method->summary, 0);
    fputs(method->count ? "\n\n" : "\n", stdout);
    for (size_t i = 0; i < method->count; i++)
        print_parameter(&method->parameters[i], name_width);
}
