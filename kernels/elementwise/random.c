/* init_uniform, rand and randn.
 *
 * Each 32 bits of randomness are a hash of the seed and of their own place in the result, so any
 * tile can be made without those before it, and every instruction set makes the same bits. */
#include "kernels/operator.h"
#include "kernels/simd/log.h"
#include "kernels/simd/sin.h"

#include <float.h>
#include <math.h>

typedef enum { CENTRED, UNIFORM, NORMAL } distribution;

struct random {
    integers shape;
    td_dtype dtype;
    uint64_t seed;
    td_tensor key;
    double stdv, mean, low, high;
    distribution distribution;
    element scale, shift, least, most;
};

#define SHAPE_ARG \
    ARG(struct random, shape, ARG_LIST, "the result's axes", REQUIRED, .is_length = true)
#define DTYPE_ARG ARG(struct random, dtype, ARG_DTYPE, "float32 or float64", .fallback = TD_FLOAT32)
#define SEED_ARG ARG(struct random, seed, ARG_SEED, "picks the values", REQUIRED)
#define KEY_ARG                                                                                    \
    ARG(struct random, key, ARG_TENSOR, "next_key's result, which is added to the seed", OPTIONAL, \
        .dtype = TD_INT64, .internal = true)

/* Vectors hash 32-bit counters, under a 64-bit key that changes after this many elements. */
enum { KEY_ELEMENTS = 4096, ELEMENT_WORDS = ELEMENT_BYTES / 4 };
enum { FRACTION_BITS = (ELEMENT_BYTES == 4 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1 };

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

/* The last step of SplitMix64. */
static uint64_t mix_key(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* The multiplications of MurmurHash3's last step. */
ALWAYS_INLINE words mix_words(words x) {
    x = (x ^ x >> 16) * 0x85ebca6b;
    return (x ^ x >> 13) * 0xc2b2ae35;
}

/* A value from 1 up to 2 is stretched, with no rounding, to lie evenly between -1 and 1. */
ALWAYS_INLINE vec draw_centred(words counters, uint64_t key) {
    const lane_integer steps = (lane_integer)1 << FRACTION_BITS;
    words bits = mix_words(mix_words(counters + (uint32_t)key) ^ (uint32_t)(key >> 32));
    mask fraction = (mask)(bits ^ bits >> 16) & (steps - 1);
    vec unit = (vec)(fraction | (mask)vec_splat(1));
    return unit * 2 - 3 + 1 / (element)steps;
}

/* Normal values come from two uniform ones, as Box and Muller showed. */
ALWAYS_INLINE vec draw(const struct random *op, distribution kind, words counters, uint64_t key) {
    vec x = draw_centred(counters, key);
    if (kind == CENTRED)
        return x * op->scale;
    if (kind == UNIFORM)
        return vec_min(vec_splat(op->most),
                       vec_max(vec_splat(op->least), x * op->scale + op->shift));
    vec radius = vec_sqrt(-2 * vec_log((draw_centred(counters, mix_key(key)) + 1) / 2));
    return radius * vec_sin(x * (element)M_PI_2) * op->scale + op->shift;
}

ALWAYS_INLINE void draw_run(const struct random *op, distribution kind, element *y, range elements,
                            uint64_t key) {
    words counters;
    for (int i = 0; i < LANES * ELEMENT_WORDS; i++)
        counters[i] = (uint32_t)(elements.first * ELEMENT_WORDS + i);
    for (int64_t i = 0; i < length_of(elements); i += LANES, counters += LANES * ELEMENT_WORDS)
        vec_store_up_to(y + i, draw(op, kind, counters, key), length_of(elements) - i);
}

static void draw_tile(const void *state, const struct tile *tile) {
    const struct random op = *(const struct random *)state;
    uint64_t added = 0;
    if (op.key.dtype)
        memcpy(&added, tile->inputs[0], sizeof added);
    uint64_t stream = mix_key(op.seed + added);
    for (range run = {0, tile->start}; run.last < tile->start + tile->count;) {
        int64_t block = run.last / KEY_ELEMENTS;
        run = (range){run.last, smaller((block + 1) * KEY_ELEMENTS, tile->start + tile->count)};
        uint64_t key = mix_key(stream + (uint64_t)(block + 1) * 0x9e3779b97f4a7c15);
        element *y = (element *)tile->output + (run.first - tile->start);
        if (op.distribution == CENTRED)
            draw_run(&op, CENTRED, y, run, key);
        else
            draw_run(&op, op.distribution, y, run, key);
    }
}

static void zero_tile(const void *state, const struct tile *tile) {
    (void)state;
    memset(tile->output, 0, tile->bytes);
}

static const arg_spec init_uniform_args[] = {
    SHAPE_ARG,
    DTYPE_ARG,
    ARG(struct random, stdv, ARG_FLOAT,
        "the standard deviation; without it, values lie within 1/sqrt(elements) of 0", OPTIONAL,
        .finite = true),
    ARG(struct random, seed, ARG_SEED, "picks the values: give each layer its own", .fallback = 0),
};

static bool plan_init_uniform(void *state, op_plan *plan, td_error *error) {
    struct random *op = state;
    if (!plan_shape(plan, &plan->results[0], 0, op->shape, error))
        return false;
    double count = (double)larger(td_tensor_count(&plan->results[0]), 1);
    op->scale = (element)(isnan(op->stdv) ? 1 / sqrt(count) : op->stdv * sqrt(3));
    if (op->stdv < 0 || isinf(op->scale))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "stdv: expected 0 or more, within the range of %s; got %g",
                       td_dtype_name(op->dtype), op->stdv);
    plan_tiles(plan,
               (tiling){op->scale == 0 ? zero_tile : draw_tile, .element_ns = 0.1 * ELEMENT_BYTES});
    return true;
}

DEFINE_OPERATOR(init_uniform, struct random, init_uniform_args, plan_init_uniform,
                "Uniform random values about 0, which depend on the arguments alone.");

static bool plan_noise(const struct random *op, op_plan *plan, td_error *error) {
    if ((op->key.dtype && !require_shape("key", &op->key, &(td_tensor){0}, error)) ||
        !plan_shape(plan, &plan->results[0], 0, op->shape, error))
        return false;
    if (!(op->scale >= 0) || isinf(op->scale) || !isfinite(op->shift))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected %s, within the range of %s",
                       op->distribution == NORMAL ? "a mean, and a std of 0 or more"
                                                  : "low <= high",
                       td_dtype_name(op->dtype));
    plan_tiles(plan, (tiling){draw_tile, (op->distribution == NORMAL ? 0.4 : 0.1) * ELEMENT_BYTES});
    return true;
}

static const arg_spec rand_args[] = {
    SHAPE_ARG,
    SEED_ARG,
    DTYPE_ARG,
    ARG(struct random, low, ARG_FLOAT, "the lowest value", .finite = true),
    ARG(struct random, high, ARG_FLOAT, "all values are below it", .fallback = 1, .finite = true),
    KEY_ARG,
};

static bool plan_rand(void *state, op_plan *plan, td_error *error) {
    struct random *op = state;
    op->distribution = UNIFORM;
    op->least = (element)op->low;
    op->most = BY_PRECISION(nextafterf, nextafter)((element)op->high, op->least);
    op->scale = (element)op->high / 2 - op->least / 2;
    op->shift = (element)op->high / 2 + op->least / 2;
    return plan_noise(op, plan, error);
}

DEFINE_OPERATOR(rand, struct random, rand_args, plan_rand,
                "Uniform random values, which depend on the arguments alone.");

static const arg_spec randn_args[] = {
    SHAPE_ARG,
    SEED_ARG,
    DTYPE_ARG,
    ARG(struct random, mean, ARG_FLOAT, "the mean", .finite = true),
    {"std", offsetof(struct random, stdv), ARG_FLOAT, "the standard deviation", .fallback = 1,
     .finite = true},
    KEY_ARG,
};

static bool plan_randn(void *state, op_plan *plan, td_error *error) {
    struct random *op = state;
    op->distribution = NORMAL;
    op->scale = (element)op->stdv;
    op->shift = (element)op->mean;
    return plan_noise(op, plan, error);
}

DEFINE_OPERATOR(randn, struct random, randn_args, plan_randn,
                "Normal random values, which depend on the arguments alone.");
