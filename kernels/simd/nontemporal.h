/* Stores that bypass the caches, for a result too large to stay in them. They spare the processor
 * reading each line before it is overwritten. Elsewhere than on x86 they are plain stores. */
#pragma once

#include "kernels/simd/simd.h"

/* `to` is aligned to a vector. */
ALWAYS_INLINE void vec_store_nontemporal(element *to, vec v) {
#if defined X86 && defined __clang__
    __builtin_nontemporal_store(v, (vec *)to);
#elif defined X86_WIDTH
    X86(movnt, X86_WIDTH)(to, v);
#elif defined X86 && defined HAS_MASK_REGISTERS
    X86(movnt, 512)(to, v);
#else
    vec_store(to, v);
#endif
}

/* Comes before another thread is told of those stores. */
ALWAYS_INLINE void finish_nontemporal_stores(void) {
#ifdef X86
    __builtin_ia32_sfence();
#endif
}
