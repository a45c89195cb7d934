/* Measures the processor's multiply-add peak, and the shares of it that matmul and linear reach.
 * They take turns, so a change of clock speed or a busy neighbour weighs on all. */
#include "tests/bench/chains.h"
#include "tests/bench/workload.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>

enum { M = 512, K = 1024, N = 1024, PRODUCTS = 2, ROUNDS = 30, CHAIN_STEPS = 4000000 };

static chains_function *const chains[ISA_COUNT] = {
#ifdef HAVE_BASELINE
    [ISA_BASELINE] = run_chains_baseline,
#endif
#ifdef HAVE_AVX2
    [ISA_AVX2] = run_chains_avx2,
#endif
#ifdef HAVE_AVX512
    [ISA_AVX512] = run_chains_avx512,
#endif
};

static double peak_gflops(int threads) {
    double operations = 0, start = omp_get_wtime();
#pragma omp parallel num_threads(threads) reduction(+ : operations)
    operations += chains[isa_best()](CHAIN_STEPS);
    return operations / (omp_get_wtime() - start) * 1e-9;
}

static double product_gflops(const struct workload *workload, int threads) {
    double start = omp_get_wtime();
    workload_run(workload, threads);
    return 2.0 * M * K * N / (omp_get_wtime() - start) * 1e-9;
}

static void print_row(const struct workload workloads[PRODUCTS], int threads) {
    double peak = 0, best[PRODUCTS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        peak = fmax(peak, peak_gflops(threads));
        for (int i = 0; i < PRODUCTS; i++)
            best[i] = fmax(best[i], product_gflops(&workloads[i], threads));
    }
    printf("%7d%10.1f", threads, peak);
    for (int i = 0; i < PRODUCTS; i++)
        printf("%10.1f%9.0f%%", best[i], 100 * best[i] / peak);
    printf("\n");
}

int main(void) {
    char calls[PRODUCTS][96];
    snprintf(calls[0], sizeof calls[0], "matmul a=%dx%d b=%dx%d", M, K, K, N);
    snprintf(calls[1], sizeof calls[1], "linear x=%dx%d weight=%dx%d:packed columns=%d in_model", M,
             K, K, N, N);
    struct workload workloads[PRODUCTS];
    for (int i = 0; i < PRODUCTS; i++)
        workload_make(&workloads[i], calls[i], isa_best());
    printf("%dx%dx%d, float32 on %s: GFLOP/s, the best of %d\n", M, K, N, isa_name(isa_best()),
           ROUNDS);
    printf("%7s%10s%10s%10s%10s%10s\n", "threads", "peak", "matmul", "share", "linear", "share");
    print_row(workloads, 1);
    if (omp_get_max_threads() > 1)
        print_row(workloads, omp_get_max_threads());
    for (int i = 0; i < PRODUCTS; i++)
        workload_free(&workloads[i]);
}
