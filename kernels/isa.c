#include "kernels/isa.h"

#include <string.h>

static const char *const names[ISA_COUNT] = {"baseline", "avx2", "avx512"};

const char *isa_name(isa set) {
    return names[set];
}

bool isa_available(isa set) {
    static const bool built[ISA_COUNT] = {HAVE_BASELINE, HAVE_AVX2, HAVE_AVX512};
#ifdef __x86_64__
    if (set >= ISA_AVX2 && !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")))
        return false;
    if (set == ISA_AVX512 && !LOWERED_AVX512 &&
        !(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")))
        return false;
#endif
    return built[set];
}

isa isa_best(void) {
    isa best = ISA_BASELINE;
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (isa_available(set))
            best = set;
    }
    return best;
}

bool isa_parse(const char *name, isa *set, td_error *error) {
    for (*set = ISA_BASELINE; *set < ISA_COUNT; ++*set) {
        if (strcmp(name, names[*set]) == 0)
            return isa_available(*set) ||
                   td_fail(error, TD_NOT_FOUND, "%s is not available here; the best is %s", name,
                           names[isa_best()]);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "expected baseline, avx2 or avx512, got %s",
                   td_quote(td_text_of(name)).string);
}
