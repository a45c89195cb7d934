#include "graph/passes/expressions.h"

#include <math.h>

bool read_affine(const struct node *node, affine *form) {
    bool adds = node_is(node, OP_add) || node_is(node, OP_sub), divides = node_is(node, OP_div);
    if (!(adds || divides || node_is(node, OP_mul)) || !node->origin.relaxed_order)
        return false;
    double number;
    bool is_second = read_scalar(node->inputs[1], &number);
    if (!is_second && (divides || !read_scalar(node->inputs[0], &number)))
        return false;
    struct value *x = node->inputs[!is_second];
    double sign = node_is(node, OP_add) ? node_number(node, "scale") : -1;
    if (!adds)
        *form = (affine){x, divides ? 1 / number : number, -0.0};
    else
        *form = is_second ? (affine){x, 1, sign * number} : (affine){x, sign, number};
    return isnormal((float)form->scale) && isfinite(form->shift) &&
           td_same_shape(&x->tensor, &node->results[0]->tensor);
}

bool is_power_of_two(double number) {
    return fabs(frexp(number, &(int){0})) == 0.5;
}

bool read_exact_affine(const struct node *node, affine *form) {
    return read_affine(node, form) && (!node_is(node, OP_div) || is_power_of_two(form->scale));
}

static affine strip(struct value *value, bool shifts) {
    enum { LONGEST = 8 };
    affine whole = {value, 1, 0}, inner;
    for (int i = 0; i < LONGEST && whole.x->uses == 1 && read_affine(whole.x->node, &inner) &&
                    (shifts || inner.shift == 0) && isnormal((float)(whole.scale * inner.scale));
         i++)
        whole =
            (affine){inner.x, whole.scale * inner.scale, whole.scale * inner.shift + whole.shift};
    return whole;
}

affine strip_affine(struct value *value) {
    return strip(value, true);
}

affine strip_scale(struct value *value) {
    return strip(value, false);
}

bool is_plain_add(const struct node *node) {
    return node_is(node, OP_add) && node_number(node, "scale") == 1;
}

bool is_near(double given, double wanted) {
    return fabs(given - wanted) <= 5e-6 * fabs(wanted);
}

static int from_front(double axis, int rank) {
    return (int)axis + (axis < 0 ? rank : 0);
}

int node_axis(const struct node *node, const char *name) {
    return from_front(node_number(node, name), node->inputs[0]->tensor.rank);
}

integers permutation_of(const struct node *node) {
    attribute axes = node_attribute(node, "axes");
    integers order = {node->results[0]->tensor.rank};
    for (int i = 0; axes.kind == ATTRIBUTE_LIST && i < order.count; i++)
        order.items[i] = from_front(axes.list.items[i], order.count);
    return order;
}

integers inverse_permutation(integers order) {
    integers inverse = {order.count};
    for (int i = 0; i < order.count; i++)
        inverse.items[order.items[i]] = i;
    return inverse;
}

bool keeps_last_axes(const struct node *node) {
    const td_tensor *from = &node->inputs[0]->tensor, *to = &node->results[0]->tensor;
    return from->rank >= 2 && to->rank >= 2 && plane_size(from).height == plane_size(to).height &&
           plane_size(from).width == plane_size(to).width;
}

integers last_axes_swapped(int rank) {
    integers order = {rank};
    for (int i = 0; i < rank; i++)
        order.items[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    return order;
}
