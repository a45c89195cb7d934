#include "client/tools/bench/mix.h"

#include "client/tools/file.h"
#include "client/tools/format.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\v\f"
#define MAX_WEIGHT 1e15

static const char *label_of(char *const *words, size_t count) {
    size_t size = 1;
    for (size_t i = 0; i < count; i++)
        size += strlen(words[i]) + 1;
    char *label = arena_allocate(size, 1), *end = label;
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? " " : ""), words[i]);
    return format_text(label);
}

/* Ends the word at `*rest` in place, without its quotes, and moves `rest` past it. */
static bool cut_word(char **rest, td_error *error) {
    char *from = *rest, *to = from, quote = '\0';
    for (; *from && (quote || !strchr(BLANKS, *from)); from++) {
        if (*from == quote)
            quote = '\0';
        else if (!quote && (*from == '"' || *from == '\''))
            quote = *from;
        else
            *to++ = *from;
    }
    *rest = from + strspn(from, BLANKS);
    *to = '\0';
    return !quote || td_fail(error, TD_INVALID_ARGUMENT, "a %c is not closed", quote);
}

static bool at_line_end(const char *rest) {
    return *rest == '\0' || *rest == '#';
}

static bool parse_entry(struct mix_entry *entry, char *rest, td_error *error) {
    char *word = rest, *end;
    if (!cut_word(&rest, error))
        return false;
    entry->weight = strtod(word, &end);
    if (end == word || *end || !(entry->weight >= 0 && entry->weight <= MAX_WEIGHT))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a line starts with its weight, such as 3 or 0.5; got %s",
                       td_quote(td_text_of(word)).string);
    entry->words = arena_allocate(strlen(rest), sizeof *entry->words);
    while (!at_line_end(rest)) {
        entry->words[entry->word_count++] = rest;
        if (!cut_word(&rest, error))
            return false;
    }
    if (entry->word_count == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a call after the weight");
    entry->label = label_of(entry->words, entry->word_count);
    return true;
}

static bool parse_lines(struct mix *mix, char *rest, td_error *error) {
    size_t most = 1;
    for (const char *at = rest; *at; at++)
        most += *at == '\r' || *at == '\n';
    mix->entries = arena_allocate(most, sizeof *mix->entries);
    double total = 0;
    for (size_t number = 1; *rest; number++) {
        char *line = rest + strspn(rest, BLANKS), *end = rest + strcspn(rest, "\r\n");
        rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        if (at_line_end(line))
            continue;
        struct mix_entry *entry = &mix->entries[mix->count++];
        entry->line = number;
        if (!parse_entry(entry, line, error))
            return mix_blame(mix, entry, error);
        total += entry->weight;
    }
    return total > 0 ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s: no call has a weight above 0", mix->path);
}

bool mix_read(struct mix *mix, const char *path, td_error *error) {
    *mix = (struct mix){.path = path};
    struct file file;
    if (!file_read(path, &file, error))
        return td_blame(path, error);
    char *text = arena_print("%s", file.bytes);
    free(file.bytes);
    if (strlen(text) != file.size)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: it has zero bytes, as UTF-16 does; save it as UTF-8", path);
    return parse_lines(mix, text + td_mark_length(text), error);
}

struct mix mix_of_words(char **words, size_t count) {
    struct mix_entry *entry = arena_allocate(1, sizeof *entry);
    *entry = (struct mix_entry){1, 0, words, count, label_of(words, count)};
    return (struct mix){NULL, entry, 1};
}

bool mix_blame(const struct mix *mix, const struct mix_entry *entry, td_error *error) {
    if (mix->path)
        td_error_prefix(error, "%s:%zu: ", mix->path, entry->line);
    return false;
}
