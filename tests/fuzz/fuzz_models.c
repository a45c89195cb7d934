/* Loads bytes as an ONNX file, plans the model and runs it. Input that starts with # is a script of
 * tests/onnx/script.h instead. Those are mutated word by word, which keeps most of them valid. */
#include "tests/fuzz/target.h"
#include "tests/onnx/inference.h"
#include "tests/testing.h"

#include <stdlib.h>
#include <string.h>

enum { MEMORY = 16 << 20, MOST_INPUT_ELEMENTS = 1 << 14 };

#define LONGEST_NS 2e6

static void check_error(const td_error *error) {
    REQUIRE(td_code_is_sent(error->code) && td_text_is_utf8(td_text_of(error->message)));
}

/* An axis that the file leaves open gets a length from 0 to 3, by `choice`. */
static bool make_input(const model_port *port, size_t choice, td_tensor *input) {
    *input = (td_tensor){port->dtype, port->rank < 0 ? 2 : port->rank};
    for (int i = 0; i < input->rank; i++) {
        bool fixed = port->rank >= 0 && port->axes[i].length >= 0;
        input->shape[i] = fixed ? port->axes[i].length : (int64_t)(choice >> i) % 4;
    }
    if (!td_tensor_check(input, &(td_error){0}) || td_tensor_count(input) > MOST_INPUT_ELEMENTS)
        return false;
    fill_with_pattern(input);
    return true;
}

static void infer(const struct model *model, struct allocator *allocator, size_t choice) {
    const model_description *description = model_describe(model);
    td_tensor inputs[MAX_SCRIPT_TENSORS] = {0};
    bool ready = description->input_count <= MAX_SCRIPT_TENSORS &&
                 description->output_count <= MAX_SCRIPT_TENSORS;
    for (size_t i = 0; ready && i < description->input_count; i++)
        ready = make_input(&description->inputs[i], choice, &inputs[i]);
    struct inference inference = {allocator, inputs, .longest_ns = LONGEST_NS};
    if (ready && !inference_run(&inference, model))
        check_error(&inference.error);
    for (size_t i = 0; i < inference.output_count; i++)
        REQUIRE(inference.outputs[i].dtype == description->outputs[i].dtype);
    inference_free(&inference);
    for (size_t i = 0; i < MAX_SCRIPT_TENSORS; i++)
        free(inputs[i].data);
}

static void try_file(const void *bytes, size_t size) {
    struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY};
    model_file file = {td_text_of("w.bin"), bytes, size};
    td_error error;
    struct model *model =
        model_load(&(model_source){bytes, size, &file, 1}, &counter.allocator, isa_best(), &error);
    if (model)
        infer(model, &counter.allocator, size);
    else
        check_error(&error);
    model_destroy(model);
    REQUIRE(counter.bytes == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0 || *bytes != '#') {
        try_file(bytes, size);
        return 0;
    }
    char *text = strndup((const char *)bytes, size);
    struct script script;
    REQUIRE(text);
    if (script_parse(text, &script))
        try_file(script.bytes, script.size);
    script_free(&script);
    free(text);
    return 0;
}

/* The word around a random place, or with " \n;" as `ends` the attribute or statement. */
static td_text random_part(td_text text, const char *ends) {
    size_t first = (size_t)random_between(1, (int64_t)text.length), last = first;
    while (first > 1 && !strchr(ends, text.bytes[first - 1]))
        first--;
    while (last < text.length && !strchr(ends, text.bytes[last]))
        last++;
    return (td_text){text.bytes + first, last - first};
}

typedef enum { PART_NUMBER, PART_NAME, PART_OPERATOR, PART_ATTRIBUTE, PART_STATEMENT } part_kind;

static bool is_kind(td_text part, part_kind kind) {
    if (!part.length)
        return false;
    switch (kind) {
    case PART_NUMBER:
        return strchr("-0123456789", *part.bytes);
    case PART_NAME:
        return *part.bytes >= '_' && part.bytes[-1] != '\n';
    case PART_OPERATOR:
        return *part.bytes >= 'A' && *part.bytes <= 'Z';
    case PART_ATTRIBUTE:
        return part.length > 1 && memchr(part.bytes, '=', part.length);
    default:
        return true;
    }
}

static td_text random_of_kind(td_text text, part_kind kind) {
    const char *ends = kind == PART_STATEMENT   ? "\n;"
                       : kind == PART_ATTRIBUTE ? " \n;"
                                                : " \n;,:=()[]{}";
    td_text part = random_part(text, ends);
    for (int tries = 0; tries < 50 && !is_kind(part, kind); tries++)
        part = random_part(text, ends);
    return part;
}

static td_text random_replacement(td_text own, part_kind kind) {
    static const char *const numbers[] = {"0",
                                          "0",
                                          "1",
                                          "1",
                                          "2",
                                          "3",
                                          "4",
                                          "5",
                                          "7",
                                          "9",
                                          "11",
                                          "17",
                                          "64",
                                          "-1",
                                          "-2",
                                          "-5",
                                          "0.5",
                                          "1e30",
                                          "nan",
                                          "-inf",
                                          "2147483648",
                                          "1099511627776",
                                          "-1099511627776",
                                          "9223372036854775807",
                                          "-9223372036854775808",
                                          "1, 1",
                                          ""};
    if (kind == PART_NUMBER)
        return td_text_of(numbers[random_bits() % COUNT_OF(numbers)]);
    const seed *other = &seeds[random_bits() % seed_count & ~(size_t)1];
    return random_of_kind(random_chance(0.5) ? own : (td_text){other->bytes, other->size}, kind);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned random_seed) {
    random_restart(random_seed);
    if (size < 2 || *bytes != '#' || random_chance(0.05))
        return LLVMFuzzerMutate(bytes, size, most);
    td_text own = {(const char *)bytes, size};
    part_kind kind =
        random_chance(0.4) ? PART_NUMBER : (part_kind)random_between(PART_NAME, PART_STATEMENT);
    td_text old = random_of_kind(own, kind), fresh = random_replacement(own, kind);
    char copy[256];
    if (fresh.length > sizeof copy || size - old.length + fresh.length > most)
        return size;
    memcpy(copy, fresh.bytes, fresh.length);
    size_t start = (size_t)(old.bytes - own.bytes);
    memmove(bytes + start + fresh.length, old.bytes + old.length, size - start - old.length);
    memcpy(bytes + start, copy, fresh.length);
    return size - old.length + fresh.length;
}

/* The seeds alternate between scripts and their files. Outputs lose their tensors, which would tie
 * the graph to their dtypes, and draw most mutations. */
static void add_seeds(const char *text) {
    char *bare = malloc(strlen(text) + 3), *next = bare;
    REQUIRE(bare);
    next = stpcpy(next, "#\n");
    while (*text) {
        bool is_output = strncmp(text, "output ", 7) == 0;
        size_t length = is_output ? 7 + strcspn(text + 7, " ;\n") : 1;
        next = mempcpy(next, text, length);
        text += length;
        if (is_output && *text == ' ' && text[1] != '}') {
            text += strcspn(text, "]") + 1;
            text += strncmp(text, " {", 2) == 0 ? strcspn(text, "}") + 1 : 0;
        }
    }
    *next = '\0';
    struct script script;
    REQUIRE(script_parse(bare, &script));
    add_seed(bare, strlen(bare));
    add_seed(script.bytes, script.size);
    script_free(&script);
    free(bare);
}

void set_up_target(void) {
    for_each_script("operators", add_seeds);
    for_each_script("quantized", add_seeds);
    for_each_script("structure", add_seeds);
    for_each_script("refusals", add_seeds);
}
