/* Treating denormal numbers as 0 on the calling thread. Trained weights contain them, and on Intel
 * processors each costs a hundred cycles or so. */
#pragma once

#include <stdint.h>

typedef uint64_t float_mode;

#if defined __x86_64__

enum { FLUSH_BITS = 0x8040 }; /* FTZ and DAZ in MXCSR */

static inline float_mode current_float_mode(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void restore_float_mode(float_mode mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined __aarch64__

enum { FLUSH_BITS = 1 << 24 }; /* FZ in FPCR */

static inline float_mode current_float_mode(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void restore_float_mode(float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

#else

enum { FLUSH_BITS = 0 }; /* Other processors keep their denormals. */

static inline float_mode current_float_mode(void) {
    return 0;
}

static inline void restore_float_mode(float_mode mode) {
    (void)mode;
}

#endif

/* Returns the mode to restore afterwards. */
static inline float_mode flush_denormals(void) {
    float_mode before = current_float_mode();
    restore_float_mode(before | FLUSH_BITS);
    return before;
}
