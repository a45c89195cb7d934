/* nonzero and masked_select. The first phase turns each chunk into flags and counts them, the
 * second gives each chunk its first row of the result, and the third writes the rows. */
#include "kernels/operator.h"
#include "kernels/select/counted.h"

enum {
    CHUNK = 16384,
    CHUNK_BYTES = 1 << 20, /* the most that one item copies */
    WORD = sizeof(uint64_t),
};

struct selection {
    td_tensor mask, x;
    int64_t count, chunk, chunks, slice_bytes;
    int64_t parts; /* the items that write one chunk: several, for a slice over CHUNK_BYTES */
};

/* The workspace has a count for each chunk, and then each chunk's flags, in whole vectors. */
static int64_t chunk_room(const struct selection *op) {
    return round_up(smaller(op->chunk, op->count), VECTOR_BYTES);
}

static uint8_t *chunk_flags(const struct selection *op, const struct work *work, int64_t chunk) {
    return (uint8_t *)((int64_t *)work->workspace + op->chunks) + chunk * chunk_room(op);
}

static uint64_t load_word(const uint8_t *flags) {
    uint64_t word;
    memcpy(&word, flags, WORD);
    return word;
}

static void flag_chunks(const void *state, const struct work *work) {
    typedef int8_t lane_bytes __attribute__((vector_size(LANES)));
    const struct selection *op = state;
    for (int64_t chunk = work->first; chunk < work->last; chunk++) {
        range span = block_of(chunk, op->chunk, op->count);
        const element *x = (const element *)work->inputs[0] + span.first;
        uint8_t *flags = chunk_flags(op, work, chunk);
        int64_t length = length_of(span), count = 0;
        for (int64_t i = 0; i < round_up(length, WORD); i += LANES) {
            vec values = vec_load_up_to(x + smaller(i, length), length - i);
            lane_bytes set = __builtin_convertvector(values != 0, lane_bytes) & 1;
            memcpy(flags + i, &set, LANES);
        }
        /* The product's highest byte is the sum of the word's bytes. */
        for (int64_t i = 0; i < length; i += WORD)
            count += (int64_t)(load_word(flags + i) * UINT64_C(0x0101010101010101) >> 56);
        ((int64_t *)work->workspace)[chunk] = count;
    }
}

static void number_rows(const void *state, const struct work *work) {
    const struct selection *op = state;
    *(any_int64 *)work->results[1] = counts_to_offsets(work->workspace, op->chunks);
}

/* Lists the places of a chunk's flags in the scratch, and returns the rows that they become. */
static range list_places(const struct selection *op, const struct work *work, int64_t chunk) {
    range span = block_of(chunk, op->chunk, op->count);
    const uint8_t *flags = chunk_flags(op, work, chunk);
    int64_t *places = work->scratch, count = 0, first = ((int64_t *)work->workspace)[chunk];
    for (int64_t i = 0; i < length_of(span); i += WORD) {
        for (uint64_t word = load_word(flags + i); word; word &= word - 1)
            places[count++] = span.first + i + __builtin_ctzll(word) / 8;
    }
    return (range){first, first + count};
}

/* Places only grow, so a division is needed only where one leaves its line. */
static void write_indices(const void *state, const struct work *work) {
    const struct selection *op = state;
    const int64_t *places = work->scratch, *shape = op->mask.shape;
    int64_t index[TD_MAX_RANK] = {0}, previous = 0;
    int rank = op->mask.rank;
    for (int64_t chunk = work->first; rank > 0 && chunk < work->last; chunk++) {
        range rows = list_places(op, work, chunk);
        any_int64 *to = (any_int64 *)work->output + rows.first * rank;
        for (int64_t i = 0; i < length_of(rows); previous = places[i++]) {
            index[rank - 1] += places[i] - previous;
            for (int axis = rank - 1; axis > 0 && index[axis] >= shape[axis]; axis--) {
                index[axis - 1] += index[axis] / shape[axis];
                index[axis] %= shape[axis];
            }
            for (int axis = 0; axis < rank; axis++)
                *to++ = index[axis];
        }
    }
}

static void plan_selection(struct selection *op, op_plan *plan, phase_function *write,
                           double row_ns) {
    op->chunks = larger(divide_up(op->count, op->chunk), 1);
    op->parts = larger(divide_up(op->slice_bytes, CHUNK_BYTES), 1);
    double length = (double)smaller(op->count, op->chunk);
    plan_lengths(plan);
    plan->workspace_bytes = op->chunks * (chunk_room(op) + (int64_t)sizeof(int64_t));
    plan_phase(plan, flag_chunks, op->chunks, 20 + 0.2 * length);
    plan_phase(plan, number_rows, 1, 10 + (double)op->chunks);
    plan_phase(plan, write, op->chunks * op->parts, 20 + row_ns * length / (double)op->parts);
}

static const arg_spec nonzero_args[] = {
    {"x", offsetof(struct selection, mask), ARG_TENSOR, "the values", REQUIRED},
};

static bool plan_nonzero(void *state, op_plan *plan, td_error *error) {
    struct selection *op = state;
    op->count = td_tensor_count(&op->mask);
    op->chunk = CHUNK;
    plan->results[0].dtype = TD_INT64;
    plan_selection(op, plan, write_indices, 0.5);
    return plan_shape(plan, &op->mask, 0, (integers){2, {op->count, op->mask.rank}}, error);
}

DEFINE_OPERATOR(nonzero, struct selection, nonzero_args, plan_nonzero,
                "The indices of the elements that are not 0, in row-major order: a row for each.");

#ifdef ELEMENT_IS_BOOL8

static const arg_spec masked_select_args[] = {
    TENSOR_ARG(struct selection, mask, "has the shape of the leading axes of x"),
    TENSOR_ARG(struct selection, x, "the values", .any_dtype = true),
};

static void copy_slices(const void *state, const struct work *work) {
    const struct selection *op = state;
    const int64_t *places = work->scratch, bytes = op->slice_bytes;
    for (int64_t item = work->first; item < work->last; item++) {
        range rows = list_places(op, work, item / op->parts);
        const int64_t skipped = item % op->parts * CHUNK_BYTES;
        for (int64_t i = 0, run; i < length_of(rows); i += run) {
            for (run = 1; i + run < length_of(rows) && places[i + run] == places[i] + run;)
                run++;
            memcpy((char *)work->output + (rows.first + i) * bytes + skipped,
                   (const char *)work->inputs[1] + places[i] * bytes + skipped,
                   (size_t)smaller(run * bytes - skipped, CHUNK_BYTES));
        }
    }
}

static bool plan_masked_select(void *state, op_plan *plan, td_error *error) {
    struct selection *op = state;
    td_tensor leading = op->x;
    leading.rank = (int)smaller(op->mask.rank, op->x.rank);
    if (!require_shape("mask", &op->mask, &leading, error))
        return false;
    if (op->x.rank - leading.rank == TD_MAX_RANK)
        return td_fail(error, TD_INVALID_ARGUMENT, "mask: expected at least one axis");
    op->count = td_tensor_count(&op->mask);
    op->slice_bytes =
        td_axes_count(&op->x, leading.rank, op->x.rank) * (int64_t)td_dtype_size(op->x.dtype);
    op->chunk = clamp(CHUNK_BYTES / larger(op->slice_bytes, 1), 1, CHUNK);
    integers shape = {1, {op->count}};
    for (int axis = leading.rank; axis < op->x.rank; axis++)
        shape.items[shape.count++] = op->x.shape[axis];
    plan->results[0].dtype = op->x.dtype;
    plan_selection(op, plan, copy_slices, 2 + 0.05 * (double)op->slice_bytes);
    return plan_shape(plan, &op->x, 0, shape, error);
}

DEFINE_OPERATOR(masked_select, struct selection, masked_select_args, plan_masked_select,
                "The elements or slices of x where the mask is true, as x[mask] in NumPy.");

#endif
