/* Loads bytes as an ONNX file, plans the model and runs it. Input that starts with # is a script of
 * tests/onnx/script.h instead. Those are mutated word by word, which keeps most of them valid.
 *
 * A model that is cut into pieces runs in the daemon's service, where a deadline ends its loops. */
#include "server/base/log.h"
#include "tests/fuzz/target.h"
#include "tests/onnx/inference.h"
#include "tests/server/stepped.h"

#include <stdlib.h>
#include <string.h>

enum { MEMORY = 16 << 20, MOST_INPUT_ELEMENTS = 1 << 14 };

#define LONGEST_NS 2e6
#define DEADLINE "timeout_ms 100"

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

/* A script's own values say how many trips a loop makes, and which branch is taken. */
static bool copy_input(const struct model *model, size_t index, const td_tensor *given,
                       td_tensor *input) {
    if (!given->data || td_tensor_count(given) > MOST_INPUT_ELEMENTS ||
        !model_check_input(model, index, given, &(td_error){0}))
        return false;
    *input = *given;
    fill_with_pattern(input);
    memcpy(input->data, given->data, td_tensor_bytes(given));
    return true;
}

static void infer_here(const struct model *model, struct allocator *allocator,
                       const td_tensor *inputs) {
    struct inference inference = {allocator, inputs, .longest_ns = LONGEST_NS};
    if (!inference_run(&inference, model))
        check_error(&inference.error);
    for (size_t i = 0; i < inference.output_count; i++)
        REQUIRE(inference.outputs[i].dtype == model_describe(model)->outputs[i].dtype);
    inference_free(&inference);
}

static bool have_plain_names(const model_port *ports, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (strchr(ports[i].name, '\''))
            return false;
    }
    return true;
}

/* For one output, or with NULL for all. */
static void call_service(const model_description *description, const td_tensor *inputs,
                         const model_port *output, const char *options) {
    REQUIRE(
        td_text_is_utf8(td_text_of(peer_infer(peers, "m", description, inputs, output, options))));
    const msgpack_object_map *results = peer_results(peers);
    if (!results)
        return;
    const model_port *ports = output ? output : description->outputs;
    REQUIRE(results->size == (output ? 1 : description->output_count));
    for (size_t i = 0; i < results->size; i++) {
        const char *dtype = notation_show(&results->ptr[i].val.via.map.ptr[0].val);
        REQUIRE(strcmp(dtype, td_dtype_name(ports[i].dtype)) == 0);
    }
}

/* When it stops, the service asserts that all its memory has come back. */
static void infer_in_service(const model_description *description, const struct script *script,
                             const td_tensor *inputs) {
    if (description->output_count == 0 ||
        !have_plain_names(description->inputs, description->input_count) ||
        !have_plain_names(description->outputs, description->output_count))
        return;
    td_tensor file = {TD_UINT8, 1, {(int64_t)script->size}, script->bytes};
    stepped_start(MEMORY);
    peer_call(peers, "load [{name m model %s}]", tensor_text(&file));
    call_service(description, inputs, NULL, DEADLINE);
    call_service(description, inputs,
                 &description->outputs[script->size % description->output_count],
                 script->size % 5 == 0 ? "dry_run true" : DEADLINE);
    stepped_stop(NULL);
}

static void infer(const struct model *model, struct allocator *allocator,
                  const struct script *script) {
    const model_description *description = model_describe(model);
    td_tensor inputs[MAX_SCRIPT_TENSORS] = {0};
    bool ready = description->input_count <= MAX_SCRIPT_TENSORS &&
                 description->output_count <= MAX_SCRIPT_TENSORS;
    for (size_t i = 0; ready && i < description->input_count; i++)
        ready = copy_input(model, i, &script->inputs[i], &inputs[i]) ||
                make_input(&description->inputs[i], script->size, &inputs[i]);
    if (ready && description->is_dynamic)
        infer_in_service(description, script, inputs);
    else if (ready)
        infer_here(model, allocator, inputs);
    for (size_t i = 0; i < MAX_SCRIPT_TENSORS; i++)
        free(inputs[i].data);
}

static void try_file(const struct script *script) {
    struct counting_allocator counter = {COUNTING_ALLOCATOR, MEMORY};
    model_file file = {td_text_of("w.bin"), script->bytes, script->size};
    td_error error;
    struct model *model = model_load(&(model_source){file.data, file.bytes, &file, 1},
                                     &counter.allocator, isa_best(), &error);
    if (model)
        infer(model, &counter.allocator, script);
    else
        check_error(&error);
    model_destroy(model);
    REQUIRE(counter.bytes == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0 || *bytes != '#') {
        try_file(&(struct script){(unsigned char *)bytes, size});
        return 0;
    }
    char *text = strndup((const char *)bytes, size);
    struct script script;
    REQUIRE(text);
    if (script_parse(text, &script))
        try_file(&script);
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
    setenv("CMOCKA_TEST_ABORT", "1", true); /* else an assertion is silent outside a test */
    log_set_level(LOG_ERROR);
    for_each_script("flows", add_seeds);
    for_each_script("operators", add_seeds);
    for_each_script("quantized", add_seeds);
    for_each_script("structure", add_seeds);
    for_each_script("refusals", add_seeds);
}
