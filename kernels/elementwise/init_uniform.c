/* Each 32 bits of randomness are a hash of the seed and of their own place in the result, so any
 * tile can be made without those before it, and every instruction set makes the same values. */
#include "kernels/operator.h"

#include <float.h>
#include <math.h>

typedef struct {
    integers shape;
    td_dtype dtype;
    double stdv;
    uint64_t seed;
    element bound;
} init_uniform;

static const arg_spec init_uniform_args[] = {
    ARG(init_uniform, shape, ARG_LIST, "the result's axes", REQUIRED),
    ARG(init_uniform, dtype, ARG_DTYPE, "float32 or float64", .fallback = TD_FLOAT32),
    ARG(init_uniform, stdv, ARG_FLOAT,
        "the standard deviation; without it, values lie within 1/sqrt(elements) of 0", OPTIONAL,
        .finite = true),
    ARG(init_uniform, seed, ARG_SEED, "picks the values: give each layer its own", .fallback = 0),
};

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

/* A value from 1 up to 2 is stretched to lie evenly about 0, with no rounding before `bound`. */
ALWAYS_INLINE vec draw(words counters, uint64_t key, element bound) {
    const lane_integer steps = (lane_integer)1 << FRACTION_BITS;
    words bits = mix_words(mix_words(counters + (uint32_t)key) ^ (uint32_t)(key >> 32));
    mask fraction = (mask)(bits ^ bits >> 16) & (steps - 1);
    vec unit = (vec)(fraction | (mask)vec_splat(1));
    return (unit * 2 - 3 + 1 / (element)steps) * bound;
}

static void draw_run(element *y, range elements, uint64_t key, element bound) {
    words counters;
    for (int i = 0; i < LANES * ELEMENT_WORDS; i++)
        counters[i] = (uint32_t)(elements.first * ELEMENT_WORDS + i);
    int64_t count = length_of(elements), i = 0;
    for (; i + LANES <= count; i += LANES, counters += LANES * ELEMENT_WORDS)
        vec_store(y + i, draw(counters, key, bound));
    vec_store_first(y + i, draw(counters, key, bound), count - i);
}

static void draw_tile(const void *state, const struct tile *tile) {
    const init_uniform *op = state;
    uint64_t stream = mix_key(op->seed);
    for (int64_t index = tile->start, end = index + tile->count; index < end;) {
        int64_t block = index / KEY_ELEMENTS, last = smaller((block + 1) * KEY_ELEMENTS, end);
        uint64_t key = mix_key(stream + (uint64_t)(block + 1) * 0x9e3779b97f4a7c15);
        draw_run((element *)tile->output + (index - tile->start), (range){index, last}, key,
                 op->bound);
        index = last;
    }
}

static void zero_tile(const void *state, const struct tile *tile) {
    (void)state;
    memset(tile->output, 0, tile->bytes);
}

static bool plan_init_uniform(void *state, op_plan *plan, td_error *error) {
    init_uniform *op = state;
    if (!plan_shape(plan, &plan->results[0], 0, op->shape, error))
        return false;
    double count = (double)larger(td_tensor_count(&plan->results[0]), 1);
    op->bound = (element)(isnan(op->stdv) ? 1 / sqrt(count) : op->stdv * sqrt(3));
    if (op->stdv < 0 || isinf(op->bound))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "stdv: expected 0 or more, within the range of %s; got %g",
                       td_dtype_name(op->dtype), op->stdv);
    plan_tiles(plan,
               (tiling){op->bound == 0 ? zero_tile : draw_tile, .element_ns = 0.1 * ELEMENT_BYTES});
    return true;
}

DEFINE_OPERATOR(init_uniform, init_uniform, init_uniform_args, plan_init_uniform,
                "Uniform random values about 0, which depend on the arguments alone.");
