/* The second half of cutting a model into pieces: from the nodes' levels to a flow. */
#include "graph/onnx/flow.h"
#include "graph/onnx/levels.h"
#include "graph/onnx/operators/table.h"
#include "graph/onnx/stages.h"

#include <stdlib.h>

/* What is known of a variable while the instructions are made. */
struct lifetime {
    struct symbol *symbol;
    const struct region *region;
    size_t last_use; /* an instruction; NO_VARIABLE for one that lasts */
};

struct cutter {
    struct levels levels;
    struct loader *loader;
    struct flow *flow;
    struct leveled_node **order; /* by region and level; without heads and repeated nodes */
    size_t count;
    size_t *region_starts;         /* in `order` */
    size_t *tails;                 /* for each region, the place of its last instruction */
    const struct region **readers; /* for each instruction, the region that it reads in */
    struct lifetime *lifetimes;

    /* For the piece that is being made. */
    size_t piece_number, node_count, input_count;
    struct leveled_node **nodes;
    struct symbol **inputs;
    bool *is_setting;
};

static int compare(size_t a, size_t b) {
    return (a > b) - (a < b);
}

static int by_place(const void *a, const void *b) {
    return compare((uintptr_t) * (void *const *)a, (uintptr_t) * (void *const *)b);
}

static int by_level(const void *a, const void *b) {
    const struct leveled_node *first = *(void *const *)a, *second = *(void *const *)b;
    int order = compare(first->region->number, second->region->number);
    order = order ? order : compare(first->level, second->level);
    order = order ? order : compare(!!first->body, !!second->body);
    return order ? order : by_place(a, b);
}

static size_t variable_of(struct cutter *cutter, struct symbol *symbol) {
    if (!symbol)
        return NO_VARIABLE;
    struct leveled_symbol *own = &cutter->levels.symbols[symbol->index];
    if (!own->variable) {
        const struct region *region = own->region ? own->region : &cutter->levels.root;
        cutter->lifetimes[cutter->flow->variable_count] = (struct lifetime){symbol, region};
        own->variable = ++cutter->flow->variable_count;
    }
    return own->variable - 1;
}

static bool list_variables(struct cutter *cutter, struct symbol *const *symbols, size_t count,
                           variable_list *list) {
    *list = (variable_list){loader_keep(cutter->loader, count, sizeof(size_t)), count};
    for (size_t i = 0; list->items && i < count; i++)
        list->items[i] = variable_of(cutter, symbols[i]);
    if (count > cutter->flow->most_tensors)
        cutter->flow->most_tensors = count;
    return list->items;
}

static struct instruction *append(struct cutter *cutter, const struct region *reader) {
    cutter->readers[cutter->flow->instruction_count] = reader;
    return &cutter->flow->instructions[cutter->flow->instruction_count++];
}

static void take_node(struct cutter *cutter, struct leveled_node *node) {
    node->last_piece = cutter->piece_number;
    cutter->nodes[cutter->node_count++] = node;
}

static void take_input(struct cutter *cutter, struct symbol *symbol, bool is_setting) {
    if (!symbol || symbol->constant)
        return;
    struct leveled_symbol *own = &cutter->levels.symbols[symbol->index];
    if (own->producer && own->producer->last_piece == cutter->piece_number)
        return;
    if (own->producer && own->producer->is_repeated) {
        take_node(cutter, own->producer);
        return;
    }
    if (own->last_piece != cutter->piece_number) {
        own->last_piece = cutter->piece_number;
        own->port = cutter->input_count++;
        cutter->inputs[own->port] = symbol;
        cutter->is_setting[own->port] = own->is_shape;
    }
    cutter->is_setting[own->port] |= is_setting;
}

/* Adds the repeated nodes that those taken so far need, and finds the inputs of all. */
static bool close_piece(struct cutter *cutter) {
    for (size_t n = 0; n < cutter->node_count; n++) {
        const struct onnx_node *node = cutter->nodes[n]->node;
        if (!loader_spend(cutter->loader, 1 + node->input_count, 0))
            return false;
        take_input(cutter, node->guard, true);
        for (size_t i = 0; i < node->input_count; i++)
            take_input(cutter, node->inputs[i], input_role(node, i) == SETTING);
    }
    qsort(cutter->nodes, cutter->node_count, sizeof(struct leveled_node *), by_place);
    return true;
}

/* A port takes any tensor. Its name is what an error or a profile calls it. */
static model_port *new_ports(const struct cutter *cutter, struct symbol *const *symbols,
                             size_t count) {
    const struct model *model = cutter->loader->model;
    model_port *ports = loader_keep(cutter->loader, count, sizeof *ports);
    for (size_t i = 0; ports && i < count; i++) {
        const struct leveled_symbol *own = &cutter->levels.symbols[symbols[i]->index];
        ports[i] = (model_port){own->producer ? own->producer->node->label
                                              : model->description.inputs[own->variable - 1].name,
                                .rank = -1};
    }
    return ports;
}

static bool add_piece(struct cutter *cutter, const struct region *region,
                      struct leveled_node *const *nodes, size_t count) {
    struct loader *loader = cutter->loader;
    cutter->piece_number++;
    cutter->node_count = cutter->input_count = 0;
    for (size_t n = 0; n < count; n++)
        take_node(cutter, nodes[n]);
    struct model *piece = close_piece(cutter) ? loader_keep(loader, 1, sizeof *piece) : NULL;
    if (!piece)
        return false;
    model_port *ports = new_ports(cutter, cutter->inputs, cutter->input_count);
    *piece = (struct model){
        .description = {ports, .input_count = cutter->input_count},
        .inputs = loader_copy(loader, cutter->inputs, cutter->input_count, sizeof(struct symbol *)),
        .nodes = loader_keep(loader, cutter->node_count, sizeof(struct onnx_node *)),
        .node_count = cutter->node_count,
        .symbols = loader->model->symbols,
        .symbol_count = loader->model->symbol_count,
    };
    if (!ports || !piece->inputs || !piece->nodes)
        return false;
    for (size_t i = 0; i < cutter->input_count; i++)
        ports[i].is_setting = cutter->is_setting[i];
    for (size_t n = 0; n < cutter->node_count; n++)
        piece->nodes[n] = cutter->nodes[n]->node;
    struct instruction *run = append(cutter, region);
    *run = (struct instruction){RUN_PIECE, .piece = piece, region->outer, .guard = NO_VARIABLE};
    return list_variables(cutter, piece->inputs, cutter->input_count, &run->inputs);
}

static bool add_region(struct cutter *cutter, const struct region *region);

static bool add_loop_end(struct cutter *cutter, const struct onnx_node *node,
                         struct instruction *end) {
    return list_variables(cutter, node->inputs, node->input_count, &end->inputs) &&
           list_variables(cutter, node->outputs, node->output_count, &end->outputs);
}

/* Each trip runs a piece, if only an empty one, since that is where a loop can be stopped. */
static bool add_loop(struct cutter *cutter, const struct region *body) {
    struct flow *flow = cutter->flow;
    size_t start = flow->instruction_count;
    size_t states = body->head->inputs[LOOP_STATES] ? body->head->input_count - LOOP_STATES : 0;
    struct instruction *head = append(cutter, body->outer);
    if (!add_region(cutter, body))
        return false;
    bool has_piece = flow->instructions[start + 1].piece;
    if (!has_piece && !add_piece(cutter, body, NULL, 0))
        return false;
    cutter->tails[body->number] = flow->instruction_count;
    *head = (struct instruction){LOOP_HEAD, .label = body->head->label, flow->instruction_count,
                                 states, variable_of(cutter, body->guard)};
    struct instruction *tail = append(cutter, body);
    *tail = (struct instruction){LOOP_TAIL, .label = head->label, start, states, NO_VARIABLE};
    return add_loop_end(cutter, body->head, head) && add_loop_end(cutter, body->tail, tail);
}

static bool add_region(struct cutter *cutter, const struct region *region) {
    struct leveled_node **order = cutter->order;
    size_t end = cutter->region_starts[region->number + 1];
    for (size_t first = cutter->region_starts[region->number], last; first < end; first = last) {
        for (last = first + 1; !order[first]->body && last < end && !order[last]->body &&
                               order[last]->level == order[first]->level;)
            last++;
        if (order[first]->body ? !add_loop(cutter, order[first]->body)
                               : !add_piece(cutter, region, order + first, last - first))
            return false;
    }
    return true;
}

/* A piece gives those of its results that have turned out to need a variable. */
static bool add_outputs(struct cutter *cutter, struct instruction *run) {
    struct model *piece = (struct model *)run->piece;
    size_t count = 0;
    for (size_t n = 0; n < piece->node_count; n++) {
        for (size_t i = 0; i < piece->nodes[n]->output_count; i++) {
            struct symbol *output = piece->nodes[n]->outputs[i];
            if (output && cutter->levels.symbols[output->index].variable)
                cutter->inputs[count++] = output;
        }
    }
    piece->description.output_count = count;
    return (piece->outputs =
                loader_copy(cutter->loader, cutter->inputs, count, sizeof(struct symbol *))) &&
           (piece->description.outputs = new_ports(cutter, piece->outputs, count)) &&
           list_variables(cutter, piece->outputs, count, &run->outputs);
}

/* A variable that a loop reads from outside lasts until that loop ends. */
static void note_uses(struct cutter *cutter, variable_list used, size_t place) {
    for (size_t i = 0; i < used.count; i++) {
        if (used.items[i] == NO_VARIABLE)
            continue;
        struct lifetime *lifetime = &cutter->lifetimes[used.items[i]];
        size_t last = place;
        for (const struct region *region = cutter->readers[place];
             region->outer && region != lifetime->region; region = region->outer)
            last = cutter->tails[region->number];
        lifetime->last_use = last > lifetime->last_use ? last : lifetime->last_use;
    }
}

static bool find_lifetimes(struct cutter *cutter) {
    struct flow *flow = cutter->flow;
    for (size_t n = 0; n < flow->instruction_count; n++) {
        struct instruction *at = &flow->instructions[n];
        note_uses(cutter, at->inputs, n);
        note_uses(cutter, (variable_list){&at->guard, 1}, n);
        note_uses(cutter, at->outputs, at->kind == LOOP_HEAD ? at->partner : n);
    }
    for (size_t i = 0; i < flow->outputs.count; i++)
        cutter->lifetimes[flow->outputs.items[i]].last_use = NO_VARIABLE;
    for (size_t i = 0; i < flow->variable_count; i++) {
        struct lifetime *lifetime = &cutter->lifetimes[i];
        if (lifetime->symbol->constant || i < flow->inputs.count)
            lifetime->last_use = NO_VARIABLE;
        if (lifetime->last_use != NO_VARIABLE)
            flow->instructions[lifetime->last_use].dying.count++;
    }
    for (size_t i = 0; i < flow->variable_count; i++) {
        if (cutter->lifetimes[i].last_use == NO_VARIABLE)
            continue;
        variable_list *dying = &flow->instructions[cutter->lifetimes[i].last_use].dying;
        if (!dying->items) {
            *dying = (variable_list){loader_keep(cutter->loader, dying->count, sizeof(size_t))};
            if (!dying->items)
                return false;
        }
        dying->items[dying->count++] = i;
    }
    return true;
}

static bool describe_variables(struct cutter *cutter) {
    struct flow *flow = cutter->flow;
    flow->variables = loader_keep(cutter->loader, flow->variable_count, sizeof *flow->variables);
    for (size_t i = 0; flow->variables && i < flow->variable_count; i++) {
        const struct symbol *symbol = cutter->lifetimes[i].symbol;
        flow->variables[i] = (struct variable){symbol->tensor, symbol->index};
        flow->variables[i].tensor.data = symbol->constant ? symbol->constant->data : NULL;
    }
    return flow->variables;
}

static void sort_nodes(struct cutter *cutter) {
    const struct levels *levels = &cutter->levels;
    for (struct leveled_node *at = levels->nodes; at < levels->nodes + levels->node_count; at++) {
        if (!at->is_repeated && at->node->op != onnx_loop_head) {
            cutter->order[cutter->count++] = at;
            cutter->region_starts[at->region->number + 1]++;
        }
    }
    for (size_t i = 0; i <= levels->region_count; i++)
        cutter->region_starts[i + 1] += cutter->region_starts[i];
    qsort(cutter->order, cutter->count, sizeof(struct leveled_node *), by_level);
}

static bool take_room(struct cutter *cutter) {
    struct loader *loader = cutter->loader;
    size_t nodes = cutter->levels.node_count, symbols = loader->model->symbol_count;
    size_t regions = cutter->levels.region_count + 1, most = nodes + regions;
    return (cutter->flow = loader_keep(loader, 1, sizeof *cutter->flow)) &&
           (cutter->flow->instructions =
                loader_scratch(loader, most, sizeof(struct instruction))) &&
           (cutter->readers = loader_scratch(loader, most, sizeof(struct region *))) &&
           (cutter->order = loader_scratch(loader, nodes, sizeof(struct leveled_node *))) &&
           (cutter->nodes = loader_scratch(loader, nodes, sizeof(struct leveled_node *))) &&
           (cutter->region_starts = loader_scratch(loader, regions + 1, sizeof(size_t))) &&
           (cutter->tails = loader_scratch(loader, regions, sizeof(size_t))) &&
           (cutter->lifetimes = loader_scratch(loader, symbols, sizeof(struct lifetime))) &&
           (cutter->inputs = loader_scratch(loader, symbols, sizeof(struct symbol *))) &&
           (cutter->is_setting = loader_scratch(loader, symbols, sizeof(bool)));
}

bool onnx_cut_into_pieces(struct loader *loader) {
    struct model *model = loader->model;
    struct cutter cutter = {{loader}, loader};
    if (!model->description.is_dynamic)
        return true;
    if (!find_levels(&cutter.levels) || !take_room(&cutter))
        return false;
    sort_nodes(&cutter);
    struct flow *flow = cutter.flow;
    if (!list_variables(&cutter, model->inputs, model->description.input_count, &flow->inputs) ||
        !list_variables(&cutter, model->outputs, model->description.output_count, &flow->outputs) ||
        !add_region(&cutter, &cutter.levels.root))
        return false;
    for (size_t n = 0; n < flow->instruction_count; n++) {
        if (flow->instructions[n].piece && !add_outputs(&cutter, &flow->instructions[n]))
            return false;
    }
    flow->symbol_count = model->symbol_count;
    model->flow = flow;
    return find_lifetimes(&cutter) && describe_variables(&cutter) &&
           (flow->instructions = loader_copy(loader, flow->instructions, flow->instruction_count,
                                             sizeof(struct instruction)));
}

const struct flow *model_flow(const struct model *model) {
    return model->flow;
}
