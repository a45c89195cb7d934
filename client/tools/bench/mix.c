#include "client/tools/bench/mix.h"

#include "client/tools/file.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\v\f"
#define MAX_WEIGHT 1e15

static bool no_memory(td_error *error) {
    return td_fail(error, TD_NO_MEMORY, "no memory for the mix");
}

static bool add_word(struct mix_entry *entry, char *word, td_error *error) {
    char **grown = reallocarray(entry->words, entry->word_count + 1, sizeof *grown);
    if (!grown)
        return no_memory(error);
    entry->words = grown;
    grown[entry->word_count++] = word;
    return true;
}

static bool make_label(struct mix_entry *entry, td_error *error) {
    size_t capacity = sizeof "\\xff";
    for (size_t i = 0; i < entry->word_count; i++)
        capacity += strlen(entry->words[i]) * strlen("\\xff") + 1;
    char *label = entry->label = calloc(capacity, 1);
    if (!label)
        return no_memory(error);
    for (size_t i = 0, used = 0; i < entry->word_count; i++) {
        if (i > 0)
            label[used++] = ' ';
        td_escape(td_text_of(entry->words[i]), label + used, capacity - used);
        used += strlen(label + used);
    }
    return true;
}

static struct mix_entry *add_entry(struct mix *mix, size_t line) {
    struct mix_entry *grown = reallocarray(mix->entries, mix->count + 1, sizeof *grown);
    if (!grown)
        return NULL;
    mix->entries = grown;
    grown[mix->count] = (struct mix_entry){.weight = 1, .line = line};
    return &grown[mix->count++];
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
    while (!at_line_end(rest)) {
        word = rest;
        if (!cut_word(&rest, error) || !add_word(entry, word, error))
            return false;
    }
    if (entry->word_count == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a call after the weight");
    return make_label(entry, error);
}

static bool parse_lines(struct mix *mix, char *rest, td_error *error) {
    double total = 0;
    for (size_t number = 1; *rest; number++) {
        char *line = rest + strspn(rest, BLANKS), *end = rest + strcspn(rest, "\r\n");
        rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        if (at_line_end(line))
            continue;
        struct mix_entry *entry = add_entry(mix, number);
        if (!entry)
            return no_memory(error);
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
    if (!file_read(path, &file, error)) {
        td_error_prefix(error, "%s: ", path);
        return false;
    }
    mix->text = file.bytes;
    if (strlen(file.bytes) != file.size)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: it has zero bytes, as UTF-16 does; save it as UTF-8", path);
    return parse_lines(mix, file.bytes + td_mark_length(file.bytes), error);
}

bool mix_of_words(struct mix *mix, char *const *words, size_t count, td_error *error) {
    *mix = (struct mix){0};
    struct mix_entry *entry = add_entry(mix, 0);
    if (!entry)
        return no_memory(error);
    for (size_t i = 0; i < count; i++) {
        if (!add_word(entry, words[i], error))
            return false;
    }
    return make_label(entry, error);
}

bool mix_blame(const struct mix *mix, const struct mix_entry *entry, td_error *error) {
    if (mix->path)
        td_error_prefix(error, "%s:%zu: ", mix->path, entry->line);
    return false;
}

void mix_free(struct mix *mix) {
    for (size_t i = 0; i < mix->count; i++) {
        free(mix->entries[i].words);
        free(mix->entries[i].label);
    }
    free(mix->entries);
    free(mix->text);
    *mix = (struct mix){0};
}
