/* The epilogue: what a GEMM or a convolution does to its sums before they leave the cache.
 *
 *     y = activation(sum * scale + bias + residual) * post_scale + post_shift
 *
 * With `residual_last`, the residual is added at the very end instead. Every step rounds on its
 * own, so the bits are those of the separate operators.
 *
 * The head, which goes as far as a ReLU or a clip, is applied in registers. The tail is the rest,
 * and is applied to a tile that has just been stored. */
#pragma once

#include "kernels/elementwise/unary.h"
#include "kernels/operator.h"

/* A member of the operator's state, called `epilogue`. */
struct epilogue_args {
    td_tensor bias, scale, residual;
    int activation;
    double alpha, beta, post_scale, post_shift;
    bool residual_last;
    double output_scale, output_zero_point; /* see BYTE_RESULT_ARGS */

    /* Derived by plan_epilogue. */
    int first_input;
    int64_t residual_stride; /* from one pixel to the next, if the channels are innermost */
    enum { HEAD_LINEAR, HEAD_RELU, HEAD_CLIP } head;
    element low, high;
    bool has_tail;
    bool has_quick_silu; /* within a model, where its last bits may differ from the operator's */
};

/* The order of its tensors among the inputs. */
enum { EPILOGUE_BIAS, EPILOGUE_SCALE, EPILOGUE_RESIDUAL, EPILOGUE_INPUTS };

/* Rows of a schema. The bias, the scale and the residual must be consecutive among the tensors. An
 * operator with a public bias declares epilogue.bias itself, in place of the first macro. */
#define EPILOGUE_ARG(state, field, ...) \
    ARG_IN(state, epilogue, field, __VA_ARGS__, .internal = true)
#define EPILOGUE_BIAS_ARG(state) \
    EPILOGUE_ARG(state, bias, ARG_TENSOR, "an addend for each channel", OPTIONAL)
#define EPILOGUE_ARGS(state)                                                                   \
    EPILOGUE_ARG(state, scale, ARG_TENSOR, "a factor for each channel", OPTIONAL),             \
        EPILOGUE_ARG(state, residual, ARG_TENSOR, "an addend of the result's shape", OPTIONAL, \
                     .strided = true),                                                         \
        EPILOGUE_ARG(state, activation, ARG_CHOICE, "a unary operator to apply",               \
                     .choices = unary_names),                                                  \
        EPILOGUE_ARG(state, alpha, ARG_FLOAT, "the activation's first parameter", OPTIONAL),   \
        EPILOGUE_ARG(state, beta, ARG_FLOAT, "the activation's second parameter", OPTIONAL),   \
        EPILOGUE_ARG(state, post_scale, ARG_FLOAT, "a factor after the activation",            \
                     .fallback = 1),                                                           \
        EPILOGUE_ARG(state, post_shift, ARG_FLOAT, "an addend after that factor"),             \
        EPILOGUE_ARG(state, residual_last, ARG_BOOL, "whether to add the residual at the end")

/* For a product with a given quantisation: the epilogue ends by making its results uint8. */
#define BYTE_RESULT_ARGS(state)                                                          \
    EPILOGUE_ARG(state, output_scale, ARG_FLOAT, "that of a uint8 result; 0 for floats", \
                 .finite = true),                                                        \
        EPILOGUE_ARG(state, output_zero_point, ARG_FLOAT, "its zero point", .finite = true)

static inline bool gives_bytes(const struct epilogue_args *args) {
    return args->output_scale != 0;
}

/* Checks the arguments. It comes after the result's shape and layout. `first_input` is the bias's
 * place in op_plan.inputs, and `channel_axis` is the result's axis for the bias and the scale.
 *
 * The residual gets the result's dense layout. Only where the channels are innermost may its pixels
 * be further apart, by `residual_stride`. */
bool plan_epilogue(struct epilogue_args *args, op_plan *plan, int first_input, int channel_axis,
                   td_error *error) PER_VARIANT(plan_epilogue);

/* An epilogue at run time, placed at the first element of a block of rows and columns. */
struct epilogue {
    const struct epilogue_args *args;
    const element *bias, *scale, *residual; /* NULL if absent */
    int64_t residual_stride;                /* from one row to the next */
    bool per_row;                           /* the channels are the rows, and not the columns */
};

/* At the result's first element, with pixels as rows and channels as columns. For any other
 * arrangement, set `residual_stride` and `per_row` afterwards. */
static inline struct epilogue epilogue_bind(const struct epilogue_args *args,
                                            const void *const *inputs) {
    inputs += args->first_input;
    return (struct epilogue){args, inputs[EPILOGUE_BIAS], inputs[EPILOGUE_SCALE],
                             inputs[EPILOGUE_RESIDUAL], args->residual_stride};
}

/* Moves on by some channels, and by some elements of the residual. */
static inline struct epilogue epilogue_skip(struct epilogue epilogue, int64_t channels,
                                            int64_t elements) {
    epilogue.bias = epilogue.bias ? epilogue.bias + channels : NULL;
    epilogue.scale = epilogue.scale ? epilogue.scale + channels : NULL;
    epilogue.residual = epilogue.residual ? epilogue.residual + elements : NULL;
    return epilogue;
}

static inline struct epilogue epilogue_at(struct epilogue epilogue, int64_t row, int64_t column) {
    return epilogue_skip(epilogue, epilogue.per_row ? row : column,
                         row * epilogue.residual_stride + column);
}

/* Where a tile of sums in registers lies in the block. `rows` and `vectors` are constants. */
typedef struct {
    int64_t row, column;
    int rows, vectors;
    int64_t lanes; /* of each row's last vector: from 1 to LANES */
} register_tile;

/* Runs the statement that follows for each row `i` and vector `j` of a tile, unrolled. */
#define FOR_EACH_VECTOR(tile)                        \
    UNROLL for (int64_t i = 0; i < (tile).rows; i++) \
        UNROLL for (int64_t j = 0; j < (tile).vectors; j++)

ALWAYS_INLINE vec tile_load(register_tile tile, const element *row, int64_t j) {
    return j < tile.vectors - 1 || (__builtin_constant_p(tile.lanes) && tile.lanes == LANES)
               ? vec_load(row + j * LANES)
               : vec_load_first(row + j * LANES, tile.lanes);
}

ALWAYS_INLINE void tile_store(register_tile tile, element *row, int64_t j, vec v) {
    if (j < tile.vectors - 1)
        vec_store(row + j * LANES, v);
    else
        vec_store_up_to(row + j * LANES, v, tile.lanes);
}

/* Multiplies by, or else adds, a value for each channel. */
ALWAYS_INLINE void epilogue_per_channel(const element *values, bool per_row, bool multiplies,
                                        register_tile tile, vec *sums) {
    if (per_row) {
        FOR_EACH_VECTOR (tile) {
            vec value = vec_splat(values[tile.row + i]), *sum = &sums[i * tile.vectors + j];
            *sum = multiplies ? *sum * value : *sum + value;
        }
        return;
    }
    FOR_EACH_VECTOR (tile) {
        vec value = tile_load(tile, values + tile.column, j), *sum = &sums[i * tile.vectors + j];
        *sum = multiplies ? *sum * value : *sum + value;
    }
}

/* Applies the head to a tile, whose vectors are in row-major order. */
ALWAYS_INLINE void epilogue_head(const struct epilogue *epilogue, register_tile tile, vec *sums) {
    const struct epilogue_args *args = epilogue->args;
    FOR_EACH_VECTOR (tile)
        sums[i * tile.vectors + j] = vec_plain_nan(sums[i * tile.vectors + j]);
    if (epilogue->scale)
        epilogue_per_channel(epilogue->scale, epilogue->per_row, true, tile, sums);
    if (epilogue->bias)
        epilogue_per_channel(epilogue->bias, epilogue->per_row, false, tile, sums);
    if (epilogue->residual && !args->residual_last) {
        int64_t stride = epilogue->residual_stride;
        const element *residual = epilogue->residual + tile.row * stride + tile.column;
        FOR_EACH_VECTOR (tile)
            sums[i * tile.vectors + j] += tile_load(tile, residual + i * stride, j);
    }
    if (args->head == HEAD_RELU) {
        FOR_EACH_VECTOR (tile)
            sums[i * tile.vectors + j] = vec_relu(sums[i * tile.vectors + j]);
    } else if (args->head == HEAD_CLIP) {
        vec low = vec_splat(args->low), high = vec_splat(args->high);
        FOR_EACH_VECTOR (tile)
            sums[i * tile.vectors + j] = vec_min(high, vec_max(low, sums[i * tile.vectors + j]));
    }
}

/* The same for a single vector, of which `lanes` count. */
ALWAYS_INLINE vec epilogue_vector(const struct epilogue *epilogue, int64_t row, int64_t column,
                                  int64_t lanes, vec sum) {
    epilogue_head(epilogue, (register_tile){row, column, 1, 1, lanes}, &sum);
    return sum;
}

/* How a micro-kernel ends. With `accumulate`, the sums are first added to what the block holds. The
 * epilogue may be NULL. */
ALWAYS_INLINE void store_tile(element *block, int64_t stride, bool accumulate,
                              const struct epilogue *epilogue, register_tile tile, vec *sums) {
    element *c = block + tile.row * stride + tile.column;
    if (accumulate) {
        FOR_EACH_VECTOR (tile)
            sums[i * tile.vectors + j] += tile_load(tile, c + i * stride, j);
    }
    if (epilogue)
        epilogue_head(epilogue, tile, sums);
    FOR_EACH_VECTOR (tile)
        tile_store(tile, c + i * stride, j, sums[i * tile.vectors + j]);
}

/* Applies the tail in place to a block that has had the head. Call it if args->has_tail. */
void epilogue_tail(const struct epilogue *epilogue, element *block, int64_t stride, int64_t rows,
                   int64_t columns) PER_VARIANT(epilogue_tail);

/* Applies both in place to a block of sums. */
void epilogue_apply(const struct epilogue *epilogue, element *block, int64_t stride, int64_t rows,
                    int64_t columns) PER_VARIANT(epilogue_apply);
