#include "graph/samples.h"

#include "graph/passes/expressions.h"

static bool divides_a_length(int64_t number, struct value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (int axis = 0; values[i] && axis < values[i]->tensor.rank; axis++) {
            if (values[i]->tensor.shape[axis] > 0 && values[i]->tensor.shape[axis] % number == 0)
                return true;
        }
    }
    return false;
}

int64_t choose_sample_count(const struct graph *alone) {
    static const int64_t primes[] = {5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 0};
    for (const int64_t *prime = primes;; prime++) {
        const struct node *node = *prime ? alone->first : NULL;
        while (node && !divides_a_length(*prime, node->inputs, node->input_count) &&
               !divides_a_length(*prime, node->results, node->result_count))
            node = node->next;
        if (!node)
            return *prime;
    }
}

int sample_axis(const td_tensor *tensor, int64_t samples) {
    int64_t count = td_tensor_count(tensor);
    for (int axis = 0; axis < tensor->rank && count % (samples * samples) != 0; axis++) {
        if (tensor->shape[axis] % samples == 0)
            return axis;
    }
    return -1;
}

/* The run of a tensor in whose row-major order the sample changes every `stride` elements. It is 0
 * if the samples do not lie along one axis. */
static int64_t run_of_stride(const td_tensor *tensor, int64_t stride, int64_t samples) {
    int axis = sample_axis(tensor, samples);
    int64_t inner = td_axes_count(tensor, axis + 1, tensor->rank);
    bool fits = axis >= 0 && stride > 0 && stride % inner == 0 &&
                tensor->shape[axis] % (stride / inner * samples) == 0;
    return fits ? stride / inner : 0;
}

/* Of x, in tuples of `width` indices, of which number `place` is for the axis with the samples. */
typedef struct {
    const td_tensor *indices;
    int64_t width, place, length;
} index_tuples;

static int64_t index_at(const index_tuples *tuples, int64_t tuple, int64_t place) {
    const void *data = tuples->indices->data;
    int64_t at = tuple * tuples->width + place;
    int64_t index = tuples->indices->dtype == TD_INT32 ? ((const int32_t *)data)[at]
                                                       : ((const int64_t *)data)[at];
    return index < 0 && place == tuples->place ? index + tuples->length : index;
}

/* The run of indices that pick the same elements of each sample in turn, or 0 for any others. */
static int64_t run_of_indices(const index_tuples *tuples, int64_t run, int64_t samples) {
    int64_t count = td_tensor_count(tuples->indices) / tuples->width, stride = 0;
    while (stride < count && index_at(tuples, stride, tuples->place) / run % samples == 0)
        stride++;
    for (int64_t tuple = 0; stride > 0 && tuple < count; tuple++) {
        int64_t sample = tuple / stride % samples;
        if (index_at(tuples, tuple, tuples->place) / run % samples != sample)
            return 0;
        for (int64_t place = 0; place < tuples->width; place++) {
            if (index_at(tuples, tuple, place) - (place == tuples->place ? sample * run : 0) !=
                index_at(tuples, tuple - sample * stride, place))
                return 0;
        }
    }
    return run_of_stride(tuples->indices, stride * tuples->width, samples);
}

/* For an operator that takes indices into x. Where they are for the axis with the samples, they
 * must be constants, as those of x[arange(len(x)), 0] are. Then they take x's place as its samples.
 */
static bool trace_indices(const struct node *node, int64_t samples) {
    struct value *x = node->inputs[0], *indices = node->inputs[1];
    int axis = sample_axis(&x->tensor, samples);
    index_tuples tuples = {&indices->tensor, 1, axis, axis < 0 ? 0 : x->tensor.shape[axis]};
    if (node_takes(node, "axis")) {
        tuples.place -= node_axis(node, "axis");
    } else {
        tuples.width = indices->tensor.shape[indices->tensor.rank - 1];
        tuples.place -= node_is(node, OP_gather_nd) ? (int64_t)node_number(node, "batch_dims") : 0;
    }
    if (axis < 0 || tuples.place < 0 || tuples.place >= tuples.width ||
        !(x->samples.run || node_is(node, OP_scatter_nd)))
        return true;
    indices->samples.run =
        indices->constant ? run_of_indices(&tuples, larger(x->samples.run, 1), samples) : 0;
    return indices->samples.run;
}

/* Along all axes but its own, an index into elements picks by its place. So the samples must lie
 * along such an axis in both x and the indices, or in neither. */
static bool picks_across_samples(const struct node *node, int64_t samples) {
    if (!node_is(node, OP_gather_elements) && !node_is(node, OP_scatter))
        return false;
    int own = node_axis(node, "axis"), of_x = sample_axis(&node->inputs[0]->tensor, samples);
    int of_indices = sample_axis(&node->inputs[1]->tensor, samples);
    return (of_x == own ? -1 : of_x) != (of_indices == own ? -1 : of_indices);
}

/* A resize by a scale near 1 moves the elements of an axis, although it may keep their number. */
static bool is_scaled(const struct node *node, int axis) {
    int place = axis - (node->inputs[0]->tensor.rank - 2);
    return node_is(node, OP_resize) && place >= 0 && node_has(node, "scales") &&
           node_attribute(node, "scales").list.items[place] != 1;
}

/* Whether the node works along this axis of its first input, although its result has that axis too.
 * An operator that is not known better may work along all but the first. */
static bool works_along(const struct node *node, int axis, int64_t samples) {
    const td_tensor *x = &node->inputs[0]->tensor;
    if (node_is(node, OP_slice))
        return axis == node_axis(node, "axis") &&
               (node_number(node, "step") != 1 ||
                (int64_t)node_number(node, "start") % (node->inputs[0]->samples.run * samples));
    if (node->is_view || node->concat_axis >= 0 || node_takes(node, "axes") ||
        node_has_trait(node, ELEMENTWISE | INDEXED) || node_is(node, OP_matmul) ||
        node_is(node, OP_linear))
        return false;
    if (node_has_trait(node, RECURRENT) || node_is(node, OP_roi_align))
        return axis != 1 || node_is(node, OP_roi_align);
    if (node_takes(node, "axis"))
        return node_has_trait(node, TRAILING_NORM) ? axis >= node_axis(node, "axis")
                                                   : axis == node_axis(node, "axis");
    if (node_is(node, OP_pad) || node_is(node, OP_resize))
        return x->shape[axis] != node->results[0]->tensor.shape[axis] || is_scaled(node, axis);
    return node_has_trait(node, PLANEWISE) ? axis >= x->rank - 2 : axis > 0;
}

/* A kernel sums in the order of memory. With the samples outermost there, or between a sequence and
 * its features, that order is the same for any number of them. A convolution's follows the number
 * of its filters too. */
static bool may_reorder_sums(const struct node *node, sample_place place, int axis) {
    if ((node_has_trait(node, CONVOLUTION) || node_is(node, OP_conv_backward_input)) &&
        node->inputs[1]->samples.run)
        return true;
    if (node->is_view || node->concat_axis >= 0 ||
        node_has_trait(node, ELEMENTWISE | INDEXED | RECURRENT) || node_is(node, OP_linear) ||
        node_is(node, OP_conv_nhwc))
        return false;
    if (node_is(node, OP_matmul))
        return place.was_last ||
               (axis >= node->results[0]->tensor.rank - 2 &&
                (node->inputs[1]->samples.run || node->inputs[1]->tensor.rank > 2));
    bool has_one_axis = node_takes(node, "axis");
    if (node_takes(node, "axes"))
        has_one_axis = node_attribute(node, "axes").list.count == 1;
    else if (node_has_trait(node, TRAILING_NORM))
        has_one_axis = node_axis(node, "axis") == node->inputs[0]->tensor.rank - 1;
    return place.was_last || (place.has_moved && !has_one_axis);
}

/* Joins the places of the inputs' samples. False if they disagree. */
static bool join_inputs(const struct node *node, sample_place *joined) {
    bool scatters = node_is(node, OP_scatter_nd);
    bool picks_samples =
        node_has_trait(node, INDEXED) && node->inputs[1]->constant && node->inputs[1]->samples.run;
    for (size_t i = 0; i < node->input_count; i++) {
        sample_place place = node->inputs[i] ? node->inputs[i]->samples : (sample_place){0};
        joined->has_moved |= place.has_moved;
        joined->was_last |= place.was_last;
        if (!place.run || (picks_samples && i == 0))
            continue;
        if (joined->run && joined->run != place.run)
            return false;
        joined->run = place.run;
    }
    if (picks_samples && scatters)
        joined->run = larger(node->inputs[0]->samples.run, 1);
    return true;
}

sample_verdict trace_samples(struct node *node, int64_t samples) {
    const struct value *x = node->inputs[0];
    sample_place place = {0};
    if (td_tensor_count(&node->results[0]->tensor) == 0)
        return SAMPLES_APART;
    if ((node_has_trait(node, INDEXED) && !trace_indices(node, samples)) ||
        !join_inputs(node, &place) ||
        (x && x->samples.run && works_along(node, sample_axis(&x->tensor, samples), samples)))
        return SAMPLES_MIXED;
    if (!place.run)
        return SAMPLES_APART;
    if (picks_across_samples(node, samples))
        return SAMPLES_MIXED;
    sample_verdict verdict = SAMPLES_APART;
    for (size_t i = 0; i < node->result_count; i++) {
        const td_tensor *result = &node->results[i]->tensor;
        int axis = sample_axis(result, samples);
        int64_t stride = node_is(node, OP_reshape) && x
                             ? x->samples.stride
                             : place.run * td_axes_count(result, axis + 1, result->rank);
        bool moves = td_tensor_count(result) > stride * samples;
        node->results[i]->samples =
            (sample_place){run_of_stride(result, stride, samples), stride, place.has_moved || moves,
                           place.was_last || (moves && stride == 1)};
        if (!node->results[i]->samples.run ||
            (node_is(node, OP_scatter) && axis == node_axis(node, "axis")))
            return SAMPLES_MIXED;
        if (may_reorder_sums(node, place, axis))
            verdict = SAMPLES_REORDERED;
    }
    return verdict;
}
