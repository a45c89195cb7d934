#include "tests/soak/models.h"

#include "tests/onnx/script.h"
#include "tests/soak/soak.h"

#include <signal.h>
#include <stdio.h>

td_tensor model_files[LAST_FILE + 1], model_weights;

static struct weights {
    float table[VOCABULARY][WIDTH], matrix[WIDTH][WIDTH];
    int8_t quantized[WIDTH][WIDTH];
} weights;

static float products[VOCABULARY][WIDTH];
static char folder[] = "/tmp/tensord-soak-XXXXXX";

typedef struct {
    char text[64];
} path;

static path path_of(const char *name) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
    return joined;
}

/* Renames it into place, so that the daemon never reads half a file. */
static void publish_file(const char *name, const td_tensor *bytes) {
    write_file(path_of("partial").text, bytes->data, td_tensor_bytes(bytes));
    assert_int_equal(rename(path_of("partial").text, path_of(name).text), 0);
}

/* They are positive, so that no product is 0. */
static void make_weights(void) {
    for (int k = 0; k < WIDTH; k++) {
        for (int column = 0; column < WIDTH; column++) {
            weights.quantized[k][column] = (int8_t)random_between(1, 9);
            weights.matrix[k][column] = weights.quantized[k][column];
        }
        for (int token = 0; token < VOCABULARY; token++) {
            weights.table[token][k] = (float)random_between(1, 9);
            for (int column = 0; column < WIDTH; column++)
                products[token][column] += weights.table[token][k] * weights.matrix[k][column];
        }
    }
    model_weights = (td_tensor){TD_UINT8, 1, {sizeof weights}, &weights};
}

static const char float_product[] = "product = MatMul(rows, matrix)";

static const char quantized_product[] = "const scale float32[] {1}; const zero_point uint8[] {3}\n"
                                        "bytes = QuantizeLinear(rows, scale, zero_point)\n"
                                        "left = DequantizeLinear(bytes, scale, zero_point); right "
                                        "= DequantizeLinear(quantized, scale)\n"
                                        "product = MatMul(left, right)";

static const char looping_product[] =
    "const two int64[] {2}; const none int64[] {0}; const yes bool[] {1}\n"
    "remainders = Mod(tokens, two) fmod=1; count = Size(tokens)\n"
    "product, all = Loop(_, yes, rows, none) body={\n"
    "  input trip int64[]; input on bool[]; input old float32[?:1, ?:1, ?:1]; input done int64[]\n"
    "  chosen = Equal(remainders, trip); found = NonZero(chosen); places = Transpose(found)\n"
    "  some = GatherND(rows, places); part = MatMul(some, matrix)\n"
    "  new = ScatterND(old, places, part)\n"
    "  numbers = Size(found); more = Div(numbers, two); total = Add(done, more)\n"
    "  goes_on = Less(total, count); output goes_on; output new; output total }";

static td_tensor make_file(int version, const char *last_operator) {
    char text[2048];
    snprintf(text, sizeof text,
             "input tokens int64[batch:1, length:1]\n"
             "external table \"" WEIGHTS_LOCATION "\" 0 float32[%d, %d]\n"
             "external matrix \"" WEIGHTS_LOCATION "\" %zu float32[%d, %d]\n"
             "external quantized \"" WEIGHTS_LOCATION "\" %zu int8[%d, %d]\n"
             "const version float32[] {%d}\n"
             "rows = Gather(table, tokens)\n%s\n"
             "y = %s(product, version); output y",
             VOCABULARY, WIDTH, offsetof(struct weights, matrix), WIDTH, WIDTH,
             offsetof(struct weights, quantized), WIDTH, WIDTH, version,
             version >= FIRST_LOOPING     ? looping_product
             : version >= FIRST_QUANTIZED ? quantized_product
                                          : float_product,
             last_operator);
    struct script script;
    assert_true(script_parse(text, &script));
    td_tensor file = {TD_UINT8, 1, {(int64_t)script.size}, malloc(script.size)};
    assert_non_null(file.data);
    memcpy(file.data, script.bytes, script.size);
    script_free(&script);
    return file;
}

const char *models_prepare(void) {
    make_weights();
    for (int file = 1; file <= LAST_FILE; file++)
        model_files[file] = make_file(file, file == UNSUPPORTED_FILE ? "BitwiseAnd" : "Mul");
    model_files[TRUNCATED_FILE].shape[0] /= 2;
    assert_non_null(mkdtemp(folder));
    publish_file(WEIGHTS_LOCATION, &model_weights);
    return folder;
}

void models_clean_up(void) {
    assert_int_equal(unlink(path_of(WEIGHTS_LOCATION).text), 0);
    assert_int_equal(rmdir(folder), 0);
}

void serve_from_folder(pid_t daemon, int version) {
    publish_file(version >= FIRST_LOOPING ? LOOPING_MODEL ".onnx" : BATCHED_MODEL ".onnx",
                 &model_files[version]);
    assert_int_equal(kill(daemon, SIGHUP), 0);
}

void empty_the_folder(pid_t daemon) {
    unlink(path_of(BATCHED_MODEL ".onnx").text);
    unlink(path_of(LOOPING_MODEL ".onnx").text);
    assert_int_equal(kill(daemon, SIGHUP), 0);
}

int verify_and_count(const td_tensor *tokens, const td_tensor *y) {
    const int64_t *token = tokens->data;
    const float *got = y->data;
    float version = got[0] / products[token[0]][0];
    assert_true(version >= 1 && version <= VERSIONS && version == (float)(int)version);
    for (int64_t i = 0, count = td_tensor_count(tokens) * WIDTH; i < count; i++) {
        float expected = version * products[token[i / WIDTH]][i % WIDTH];
        if (got[i] != expected)
            fail_msg("element %jd is %g, not %g", (intmax_t)i, got[i], expected);
    }
    scores->quantized += version >= FIRST_QUANTIZED && version < FIRST_LOOPING;
    scores->looped += version >= FIRST_LOOPING;
    return (int)version;
}
