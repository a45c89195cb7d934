#include "kernels/isa.h"

#include <string.h>

#if defined __x86_64__
#include <cpuid.h>
#elif defined __aarch64__
#include <sys/auxv.h>
#endif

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

/* The sizes of vector that have them, each of which is a bit. It is found once, since a virtual
 * machine takes many microseconds to answer. */
static int dot_product_sizes;
static bool hides_dot_products, spare_adders;

__attribute__((constructor)) static void find_features(void) {
#if defined __x86_64__
    __builtin_cpu_init();
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && c & bit_AVX512VNNI)
        dot_product_sizes |= 64;
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 1 << 4) /* AVX-VNNI */
        dot_product_sizes |= 32;
    enum { ZEN_5_FAMILY = 0x1a };
    spare_adders = __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) &&
                   (a >> 8 & 0xf) + (a >> 20 & 0xff) >= ZEN_5_FAMILY;
#elif defined __aarch64__
    dot_product_sizes = getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? 16 : 0;
#endif
}

bool isa_has_dot_products(int vector_bytes) {
    return !hides_dot_products && dot_product_sizes & vector_bytes;
}

bool isa_has_spare_adders(void) {
    return spare_adders;
}

void isa_pretend(bool lacks_dot_products, bool has_spare_adders) {
    hides_dot_products = lacks_dot_products;
    spare_adders = has_spare_adders;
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
