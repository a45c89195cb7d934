/* A generator is a counter, and each of its values picks one tensor of noise. */
#include "graph/onnx/operators/operator.h"
#include "graph/onnx/stages.h"

#include <sys/random.h>

/* Nodes start far apart, even if they have the same seed. */
static bool choose_start(struct loader *loader, const struct onnx_node *node, uint64_t number,
                         uint64_t *start) {
    const onnx_attribute *seed = onnx_attribute_find(node, "seed");
    if (!seed)
        return getrandom(start, sizeof *start, 0) == sizeof *start ||
               td_fail(loader->error, TD_OVERLOADED, "the system gives no random bytes");
    uint32_t bits;
    memcpy(&bits, &seed->number, sizeof bits);
    *start = (number << 32 | bits) * 0x9e3779b97f4a7c15;
    return true;
}

bool onnx_add_generators(struct loader *loader) {
    const struct model *model = loader->model;
    for (size_t n = 0, made = 0; n < model->node_count; n++) {
        struct onnx_node *node = model->nodes[n];
        size_t count = role_count(node->op->inputs);
        if (count == 0 || node->op->inputs[count - 1] != GENERATOR)
            continue;
        struct symbol *generator = node->inputs[count - 1] = loader_symbol(loader);
        if (!generator)
            return false;
        generator->tensor.dtype = TD_INT64;
        if (!(generator->constant = constant_new(loader->scratch.allocator, sizeof(uint64_t))))
            return loader_lacks_memory(loader);
        if (!choose_start(loader, node, made++, generator->constant->data))
            return false;
    }
    return true;
}
