/* What every test includes: cmocka, random numbers that are the same on every run, and files. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

/* NOLINTNEXTLINE(bugprone-sizeof-expression): an array may well be of pointers */
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Defines a test that needs no state. */
#define TEST(name) static void name(void **state __attribute__((unused)))

/* One sequence for the process. $TENSORD_TEST_SEED picks another. */
uint64_t random_bits(void);

/* For a forked process, which would otherwise repeat its parent. */
void random_restart(uint64_t seed);

typedef struct {
    unsigned short words[3];
} random_position;

random_position random_tell(void);
void random_seek(random_position position);

/* From `low` to `high`, both included. */
int64_t random_between(int64_t low, int64_t high);

/* From 0 up to 1. */
double random_fraction(void);

bool random_chance(double probability);

void assert_contains(const char *text, const char *part);

void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);

/* How many a process has open. */
size_t count_descriptors(pid_t process);
