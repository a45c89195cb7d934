/* The instruction sets that the kernels are built for. */
#pragma once

#include "proto/error.h"

/* From least to best. On Arm, the baseline is NEON. */
typedef enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISA_COUNT } isa;

const char *isa_name(isa set);

/* Whether this build has the set, and this processor can run it. */
bool isa_available(isa set);

isa isa_best(void);

/* Whether the processor has dot products of integers in vectors of this size: VNNI, or Arm's. */
bool isa_has_dot_products(int vector_bytes);

/* Whether it has two vector adders of full width beside its multipliers, as AMD's Zen 5 has. */
bool isa_has_spare_adders(void);

/* For tests of the kernels that other processors take. Call it while nothing is being planned. */
void isa_pretend(bool lacks_dot_products, bool has_spare_adders);

/* Fails with invalid_argument for an unknown name, and with not_found for an unavailable set. */
bool isa_parse(const char *name, isa *set, td_error *error);
