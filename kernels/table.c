#include "kernels/table.h"

#include "kernels/build.h"
#include "kernels/builds.h"

#define SOURCE(file, dtypes, isas)

#define DECLARE(name, SET, dtype, set, variant) \
    extern const operator_build name##_##set##_##variant;
#define OPERATOR(name, dtypes, isas, traits) BUILDS(DECLARE, name, dtypes, isas)
#include "kernels/operators.def"
#undef OPERATOR

#define LIST(name, SET, dtype, set, variant) [SET][dtype] = &name##_##set##_##variant,
#define OPERATOR(name, dtypes, isas, traits) \
    {#name, OP_##name, traits, {BUILDS(LIST, name, dtypes, isas)}},
const operator_row operator_table[] = {
#include "kernels/operators.def"
};

const operator_row *operator_find(td_text name) {
    for (size_t i = 0; name.length > 0 && i < OPERATOR_COUNT; i++) {
        const char *known = operator_table[i].name;
        if (*known == *name.bytes && td_text_is(name, known))
            return &operator_table[i];
    }
    return NULL;
}

/* All builds have the same schema. */
const schema *operator_schema(const operator_row *op) {
    const operator_build *const *build = op->builds[ISA_BASELINE];
    while (!*build)
        build++;
    return &(*build)->schema;
}
