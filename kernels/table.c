#include "kernels/table.h"

#include "kernels/build.h"
#include "kernels/dtype_sets.h"

#define IF_0(...)
#define IF_1(...) __VA_ARGS__
#define IF_DIGIT(digit) IF_##digit
#define IF(flag) IF_DIGIT(flag)

/* clang-format off */
#define BUILDS(each, name, dtypes)                                    \
    IF(HAVE_BASELINE)(dtypes(each, name, ISA_BASELINE, baseline))     \
    IF(HAVE_AVX2)(dtypes(each, name, ISA_AVX2, avx2))                 \
    IF(HAVE_AVX512)(dtypes(each, name, ISA_AVX512, avx512))
/* clang-format on */

#define SOURCE(file, dtypes)

#define DECLARE(dtype, variant, name, SET, set) \
    extern const operator_build name##_##set##_##variant;
#define OPERATOR(name, dtypes, trait) BUILDS(DECLARE, name, dtypes)
#include "kernels/operators.def"
#undef OPERATOR

#define LIST(dtype, variant, name, SET, set) [SET][dtype] = &name##_##set##_##variant,
#define OPERATOR(name, dtypes, trait) {#name, trait, {BUILDS(LIST, name, dtypes)}},
const operator_row operator_table[] = {
#include "kernels/operators.def"
};

const size_t operator_count = sizeof operator_table / sizeof *operator_table;

const operator_row *operator_find(td_text name) {
    for (size_t i = 0; name.length > 0 && i < operator_count; i++) {
        const char *known = operator_table[i].name;
        if (*known == *name.bytes && td_text_is(name, known))
            return &operator_table[i];
    }
    return NULL;
}

/* All builds have the same schema. */
const schema *operator_schema(const operator_row *op) {
    isa set = HAVE_BASELINE ? ISA_BASELINE : HAVE_AVX2 ? ISA_AVX2 : ISA_AVX512;
    const operator_build *const *build = op->builds[set];
    while (!*build)
        build++;
    return &(*build)->schema;
}
