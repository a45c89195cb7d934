/* `element` is the dtype of x. Rounding and clamping are vector code. A change of width is a loop
 * over a block of a fixed length, for which compilers pick better instructions than they do for
 * __builtin_convertvector. */
#include "kernels/operator.h"

#include <math.h>

typedef struct {
    td_tensor x;
    td_dtype dtype;
} cast;

static const arg_spec cast_args[] = {
    TENSOR_ARG(cast, x, "the values to convert"),
    ARG(cast, dtype, ARG_DTYPE, "the result's dtype", REQUIRED),
};

enum { BLOCK = VECTOR_BYTES };

static const td_dtype x_dtype = ELEMENT_DTYPE;

typedef float any_float32 __attribute__((aligned(1)));
typedef double any_float64 __attribute__((aligned(1)));
typedef int64_t any_int64 __attribute__((aligned(1)));

typedef void block_function(void *restrict to, const element *restrict from);

/* Only AVX-512 converts between int64 and floats. But within 2^51 of this float64, the bits count
 * in whole numbers, so adding it both rounds half to even and converts. */
#define COUNTING_FROM 0x1.8p52
#define COUNTING_FROM_BITS UINT64_C(0x4338000000000000)
#define COUNTING_REACH (INT64_C(1) << 51)

typedef union {
    double number;
    uint64_t bits;
} counting;

/* Whether a block can be converted in that way. NaN cannot. */
ALWAYS_INLINE bool within_reach(const element *from) {
#ifdef ELEMENT_IS_UINT8
    (void)from;
    return true;
#else
    mask all = mask_splat(-1);
    UNROLL
    for (int i = 0; i < BLOCK; i += LANES) {
        vec x = vec_load(from + i);
        all &= (mask)(x < (element)COUNTING_REACH) & (mask)(x > (element)-COUNTING_REACH);
    }
    return !mask_any(~all);
#endif
}

ALWAYS_INLINE double exact_float64(element x) {
#ifdef ELEMENT_IS_INT64
    return (counting){.bits = (uint64_t)x + COUNTING_FROM_BITS}.number - COUNTING_FROM;
#else
    return x;
#endif
}

ALWAYS_INLINE void to_float32(void *restrict to, const element *restrict from) {
    any_float32 *y = to;
    if (x_dtype == TD_INT64 && within_reach(from)) {
        for (int i = 0; i < BLOCK; i++)
            y[i] = (float)exact_float64(from[i]);
        return;
    }
    for (int i = 0; i < BLOCK; i++)
        y[i] = (float)from[i];
}

ALWAYS_INLINE void to_float64(void *restrict to, const element *restrict from) {
    any_float64 *y = to;
    if (x_dtype == TD_INT64 && within_reach(from)) {
        for (int i = 0; i < BLOCK; i++)
            y[i] = exact_float64(from[i]);
        return;
    }
    for (int i = 0; i < BLOCK; i++)
        y[i] = (double)from[i];
}

ALWAYS_INLINE void to_uint8(void *restrict to, const element *restrict from) {
    lane_integer whole[BLOCK];
    UNROLL
    for (int i = 0; i < BLOCK; i += LANES) {
        vec x = vec_min(vec_max(vec_load(from + i), vec_splat(0)), vec_splat(UINT8_MAX));
#ifdef ELEMENT_IS_FLOAT
        x += (element)(ELEMENT_BYTES == 4 ? 0x1p23 : 0x1p52);
#endif
        memcpy(whole + i, &x, sizeof x);
    }
    for (int i = 0; i < BLOCK; i++)
        ((uint8_t *)to)[i] = (uint8_t)whole[i];
}

static int64_t nearest_int64(double x) {
    if (fabs(x) < 0x1p63)
        return llrint(x);
    return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

ALWAYS_INLINE void to_int64(void *restrict to, const element *restrict from) {
    any_int64 *y = to;
    if (x_dtype == TD_UINT8) {
        for (int i = 0; i < BLOCK; i++)
            y[i] = (int64_t)from[i];
    } else if (within_reach(from)) {
        for (int i = 0; i < BLOCK; i++)
            y[i] = (int64_t)((counting){(double)from[i] + COUNTING_FROM}.bits - COUNTING_FROM_BITS);
    } else {
        for (int i = 0; i < BLOCK; i++)
            y[i] = nearest_int64((double)from[i]);
    }
}

/* The last block overlaps the one before it. A tile that is shorter than one is padded. */
ALWAYS_INLINE void convert(const struct tile *tile, block_function *convert_block,
                           int64_t result_bytes) {
    const element *x = (const element *)tile->sources[0] + tile->within;
    char *y = tile->output;
    int64_t count = tile->count;
    element padded_x[BLOCK];
    if (count < BLOCK) {
        memset(padded_x, 0, sizeof padded_x);
        x = memcpy(padded_x, x, (size_t)count * ELEMENT_BYTES);
        y = tile->scratch;
        count = BLOCK;
    }
    for (int64_t i = 0; i < count; i += BLOCK) {
        int64_t first = smaller(i, count - BLOCK);
        convert_block(y + first * result_bytes, x + first);
    }
    if (y != tile->output)
        memcpy(tile->output, y, tile->bytes);
}

static void cast_tile(const void *state, const struct tile *tile) {
    td_dtype dtype = ((const cast *)state)->dtype;
    if (dtype == x_dtype)
        memcpy(tile->output, (const element *)tile->sources[0] + tile->within, tile->bytes);
    else if (dtype == TD_FLOAT32)
        convert(tile, to_float32, sizeof(float));
    else if (dtype == TD_FLOAT64)
        convert(tile, to_float64, sizeof(double));
    else if (dtype == TD_UINT8)
        convert(tile, to_uint8, sizeof(uint8_t));
    else
        convert(tile, to_int64, sizeof(int64_t));
}

static bool plan_cast(void *state, op_plan *plan, td_error *error) {
    const cast *op = state;
    (void)error;
    plan->results[0].dtype = op->dtype;
    plan_same_shape(plan, &op->x);
    double element_ns = 0.025 * (double)(ELEMENT_BYTES + td_dtype_size(op->dtype));
    plan_tiles(plan, (tiling){cast_tile, element_ns, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(cast, cast, cast_args, plan_cast,
                "x in another dtype. To an integer, values are rounded half to even and clamped, "
                "and NaN gives 0.");
