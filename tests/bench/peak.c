/* Measures the processor's multiply-add peak, and matmul's share of it. The two take turns, so a
 * change of clock speed or a busy neighbour weighs on both. */
#include "tests/bench/chains.h"
#include "tests/bench/workload.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>

enum { M = 512, K = 1024, N = 1024, ROUNDS = 30, CHAIN_STEPS = 4000000 };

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

static double matmul_gflops(const workload *work, int threads) {
    double start = omp_get_wtime();
    workload_run(work, threads);
    return 2.0 * M * K * N / (omp_get_wtime() - start) * 1e-9;
}

static void print_row(const workload *work, int threads) {
    double peak = 0, matmul = 0;
    for (int round = 0; round < ROUNDS; round++) {
        peak = fmax(peak, peak_gflops(threads));
        matmul = fmax(matmul, matmul_gflops(work, threads));
    }
    printf("%7d%10.1f%10.1f%9.0f%%\n", threads, peak, matmul, 100 * matmul / peak);
}

int main(void) {
    char calls[64];
    snprintf(calls, sizeof calls, "matmul a=%dx%d b=%dx%d", M, K, K, N);
    workload work;
    workload_make(&work, calls, isa_best());
    printf("%s, float32 on %s: GFLOP/s, the best of %d\n", calls, isa_name(isa_best()), ROUNDS);
    printf("%7s%10s%10s%10s\n", "threads", "peak", "matmul", "share");
    print_row(&work, 1);
    if (omp_get_max_threads() > 1)
        print_row(&work, omp_get_max_threads());
    workload_free(&work);
}
