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
    } else if (value->type == TD_NIL) {
        putchar('?'); /* an axis of unknown length */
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

static void print_dtype_and_shape(const td_value *tensor) {
    print_value(td_member(tensor, "dtype"));
    putchar(' ');
    print_value(td_member(tensor, "shape"));
}

void print_shape(const td_result *result) {
    print_text(result->name, 0);
    printf("%s%s %s\n", *result->name ? ": " : "", td_dtype_name(result->tensor.dtype),
           td_shape_phrase(&result->tensor).string);
}

static size_t item_count(const td_value *container) {
    return container->type == TD_LIST || container->type == TD_MAP ? container->count : 0;
}

static void print_model_tensors(const char *role, const td_value *tensors) {
    for (size_t i = 0; i < item_count(tensors); i++) {
        printf("  %-9s", role);
        print_text(td_member(&tensors->items[i], "name")->text, 0);
        fputs(": ", stdout);
        print_dtype_and_shape(&tensors->items[i]);
        putchar('\n');
    }
}

void print_model(const char *name, const td_value *description) {
    const td_value *files = td_member(description, "files"),
                   *metadata = td_member(description, "metadata");
    print_text(name, 0);
    printf("  %.1f MB, max_batch %" PRId64 "\n", td_member(description, "bytes")->real / 1e6,
           td_member(description, "max_batch")->integer);
    print_model_tensors("input", td_member(description, "inputs"));
    print_model_tensors("output", td_member(description, "outputs"));
    for (size_t i = 0; i < item_count(files); i++)
        printf("  %-9s%s\n", "file", td_quote(td_text_of(files->items[i].text)).string);
    for (size_t i = 0; i < item_count(metadata); i++) {
        fputs("  metadata ", stdout);
        print_text(metadata->items[i].key, 0);
        printf(": %s\n", td_quote(td_text_of(metadata->items[i].text)).string);
    }
}

void print_reply(const char *method, const td_value *value) {
    if (value->type == TD_NIL)
        return;
    if (value->type != TD_MAP) {
        print_value(value);
        putchar('\n');
    } else if (strcmp(method, "ops") == 0) {
        print_table(value, "summary", NULL);
    } else if (strcmp(method, "list") == 0) {
        print_table(value, "dtype", "shape");
    } else if (strcmp(method, "models") == 0) {
        for (size_t i = 0; i < value->count; i++)
            print_model(value->items[i].key, &value->items[i]);
    } else {
        print_map(value, 0);
    }
}

static void print_parameter(const struct parameter *shown, size_t name_width) {
    fputs("  ", stdout);
    print_text(shown->name, name_width + 2);
    print_text(shown->type, sizeof "integer ");
    print_text(shown->summary, 0);
    if (shown->model_input) {
        fputs(": ", stdout);
        print_dtype_and_shape(shown->model_input);
    }
    if (shown->broadcasts)
        fputs("; may be a number", stdout);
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
    for (size_t i = 0; method->results && i < method->results->count; i++) {
        fputs(i ? ", " : "\nResults: ", stdout);
        print_text(signature_result_name(method, i), 0);
    }
    if (method->results)
        putchar('\n');
}
