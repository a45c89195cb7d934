#include "client/tools/ctl/print.h"

#include "client/tools/format.h"
#include "proto/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

/* As YAML, which people and scripts both read. */
static void print_map(const td_value *map, int indent) {
    for (const td_value *item = map->items; item < map->items + map->count; item++) {
        bool is_map = item->type == TD_MAP;
        printf("%*s%s:%s%s\n", indent, "", format_text(item->key), is_map ? "" : " ",
               is_map ? "" : format_value(item));
        if (is_map)
            print_map(item, indent + 2);
    }
}

static const char *format_summary(const td_value *op) {
    return format_value(td_member(op, "summary"));
}

/* A line for each entry of a map: its key, and what `format` makes of it. */
static void print_table(const td_value *map, const char *(*format)(const td_value *)) {
    size_t width = 0;
    for (size_t i = 0; i < map->count; i++)
        width = MAX(width, strlen(map->items[i].key));
    for (size_t i = 0; i < map->count; i++)
        printf("%-*s  %s\n", (int)width, format_text(map->items[i].key), format(&map->items[i]));
}

void print_shape(const td_result *result) {
    printf("%s%s%s %s\n", format_text(result->name), *result->name ? ": " : "",
           td_dtype_name(result->tensor.dtype), td_shape_phrase(&result->tensor).string);
}

static size_t item_count(const td_value *container) {
    return container->type == TD_LIST || container->type == TD_MAP ? container->count : 0;
}

static void print_model_tensors(const char *role, const td_value *tensors) {
    for (size_t i = 0; i < item_count(tensors); i++)
        printf("  %-9s%s: %s\n", role, format_value(td_member(&tensors->items[i], "name")),
               format_head(&tensors->items[i]));
}

/* A dry run has none. */
static void print_version(const td_value *description) {
    const td_value *hash = td_member(description, "hash");
    time_t loaded_at = td_member(description, "loaded_at")->integer;
    struct tm calendar;
    char date[64];
    if (hash->count > 0 && gmtime_r(&loaded_at, &calendar) &&
        strftime(date, sizeof date, "%FT%TZ", &calendar))
        printf("  hash     %s\n  loaded   %s\n", format_value(hash), date);
}

void print_model(const char *name, const td_value *description) {
    const td_value *files = td_member(description, "files"),
                   *metadata = td_member(description, "metadata"),
                   *source = td_member(description, "source");
    printf("%s  %s, max_batch %" PRId64 ", precision %" PRId64 "\n", format_text(name),
           td_size_phrase(td_member(description, "bytes")->real).string,
           td_member(description, "max_batch")->integer,
           td_member(description, "precision")->integer);
    if (source->count > 0)
        printf("  source   %s\n", format_value(source));
    print_version(description);
    print_model_tensors("input", td_member(description, "inputs"));
    print_model_tensors("output", td_member(description, "outputs"));
    for (size_t i = 0; i < item_count(files); i++)
        printf("  file     %s\n", td_quote(td_text_of(files->items[i].text)).string);
    for (size_t i = 0; i < item_count(metadata); i++)
        printf("  metadata %s: %s\n", format_text(metadata->items[i].key),
               td_quote(td_text_of(metadata->items[i].text)).string);
}

void print_reply(const char *method, const td_value *value) {
    if (value->type == TD_NIL)
        return;
    if (value->type != TD_MAP) {
        puts(format_value(value));
    } else if (strcmp(method, "ops") == 0) {
        print_table(value, format_summary);
    } else if (strcmp(method, "list") == 0) {
        print_table(value, format_head);
    } else if (strcmp(method, "models") == 0) {
        for (size_t i = 0; i < value->count; i++)
            print_model(value->items[i].key, &value->items[i]);
    } else {
        print_map(value, 0);
    }
}

static void print_parameter(const struct parameter *shown, size_t name_width) {
    printf("  %-*s  %-9s%s", (int)name_width, format_text(shown->name), format_text(shown->type),
           format_text(shown->summary));
    if (shown->model_input)
        printf(": %s", format_head(shown->model_input));
    if (shown->broadcasts)
        fputs("; may be a number", stdout);
    if (shown->choices)
        printf("; one of %s", format_value(shown->choices));
    if (shown->fallback)
        printf("; default %s", format_value(shown->fallback));
    putchar('\n');
}

void print_signature(const struct signature *method) {
    size_t name_width = 0;
    printf("Usage: tensorctl %s", format_text(method->name));
    for (size_t i = 0; i < method->count; i++) {
        const struct parameter *shown = &method->parameters[i];
        printf(shown->required ? " %s=..." : " [%s=...]", format_text(shown->name));
        name_width = MAX(name_width, strlen(shown->name));
    }
    printf("\n\n%s\n%s", format_text(method->summary), method->count ? "\n" : "");
    for (size_t i = 0; i < method->count; i++)
        print_parameter(&method->parameters[i], name_width);
    for (size_t i = 0; method->results && i < method->results->count; i++)
        printf("%s%s", i ? ", " : "\nResults: ", format_text(signature_result_name(method, i)));
    if (method->results)
        putchar('\n');
}
