#include "kernels/table.h"

#include "kernels/build.h"

/* Each of these applies `each` to the builds of one operator. */
#define FLOATS(each, name, SET, set) \
    each(name##_##set##_float32, SET, TD_FLOAT32) each(name##_##set##_float64, SET, TD_FLOAT64)
#define FLOATS_AND_UINT8(each, name, SET, set) \
    FLOATS(each, name, SET, set) each(name##_##set##_uint8, SET, TD_UINT8)
#define ALL_DTYPES(each, name, SET, set) \
    FLOATS_AND_UINT8(each, name, SET, set) each(name##_##set##_int64, SET, TD_INT64)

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

#define DECLARE(symbol, set, dtype) extern const operator_build symbol;
#define OPERATOR(name, dtypes, trait) BUILDS(DECLARE, name, dtypes)
#include "kernels/operators.def"
#undef OPERATOR

#define LIST(symbol, set, dtype) [set][dtype] = &(symbol),
#define OPERATOR(name, dtypes, trait) {#name, trait, {BUILDS(LIST, name, dtypes)}},
const operator_row operator_table[] = {
#include "kernels/operators.def"
};

const size_t operator_count = sizeof operator_table / sizeof *operator_table;

const operator_row *operator_find(td_text name) {
    for (size_t i = 0; i < operator_count; i++) {
        if (td_text_is(name, operator_table[i].name))
            return &operator_table[i];
    }
    return NULL;
}

/* All builds have the same schema, and every operator takes float32. */
const schema *operator_schema(const operator_row *op) {
    isa set = HAVE_BASELINE ? ISA_BASELINE : HAVE_AVX2 ? ISA_AVX2 : ISA_AVX512;
    return &op->builds[set][TD_FLOAT32]->schema;
}
