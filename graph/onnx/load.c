/* model_load, as a list of its stages. */
#include "graph/onnx/functions.h"
#include "graph/onnx/obstacles.h"
#include "graph/onnx/stages.h"
#include "graph/onnx/tensors.h"

static bool create_model(struct loader *loader) {
    struct arena arena = {loader->scratch.allocator};
    if (!(loader->model = arena_take(&arena, 1, sizeof *loader->model)))
        return loader_lacks_memory(loader);
    *loader->model = (struct model){arena, .dry_run = loader->source->dry_run};
    return true;
}

/* Missing operators come first, as they say the most about why a model cannot load. */
static bool read_model(struct loader *loader) {
    return onnx_parse(loader) && onnx_index_functions(loader) && onnx_check_callees(loader) &&
           onnx_describe(loader) && onnx_index_files(loader) && onnx_flatten(loader) &&
           onnx_describe_files(loader) && onnx_sort(loader) && onnx_prune(loader) &&
           onnx_check(loader);
}

static bool take_weights(struct loader *loader) {
    return onnx_expand(loader) && onnx_widen(loader) && onnx_find_products(loader) &&
           !loader->obstacles && onnx_add_generators(loader) && onnx_fold_weights(loader) &&
           onnx_prune(loader) && onnx_own_weights(loader) && onnx_find_data_nodes(loader) &&
           onnx_cut_into_pieces(loader);
}

struct model *model_load(const model_source *source, struct allocator *allocator, isa set,
                         td_error *error) {
    *error = (td_error){TD_OK};
    struct loader loader = {source, set, error, .scratch = {allocator},
                            .effort_left = FIXED_EFFORT};
    bool loaded = create_model(&loader) && read_model(&loader) && !loader.obstacles &&
                  (source->dry_run || take_weights(&loader));
    loaded &= !refuse_obstacles(&loader);
    arena_free(&loader.scratch);
    if (loaded)
        return loader.model;
    model_destroy(loader.model);
    return NULL;
}

void model_destroy(struct model *model) {
    if (!model)
        return;
    for (struct symbol *symbol = model->symbols; symbol; symbol = symbol->next)
        constant_release(symbol->constant);
    arena_free(&model->arena);
}

const model_description *model_describe(const struct model *model) {
    return &model->description;
}
