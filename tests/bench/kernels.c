/* Times the kernels in-process, beside a threaded memcpy that moves as many bytes. */
#include "tests/bench/workload.h"

#include <err.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: bench-kernels [GROUP | NAME | 'OP KEY=VALUE...']...\n"
    "Times workloads of tests/bench/workloads.txt (default: the group core), or the calls given.\n";

enum { COLUMNS = 5, ROUNDS = 3, MOST_SAMPLES = 1000 };
static const double ROUND_SECONDS = 0.03;

/* A workload, or else a copy. */
typedef struct {
    const struct workload *workload;
    char *from, *to;
    size_t bytes;
    int threads;
    double medians[ROUNDS];
} contender;

static void run(const contender *turn) {
    if (turn->workload) {
        workload_run(turn->workload, turn->threads);
        return;
    }
    size_t share = turn->bytes / (size_t)turn->threads;
#pragma omp parallel for num_threads(turn->threads)
    for (size_t i = 0; i < (size_t)turn->threads; i++)
        memcpy(turn->to + i * share, turn->from + i * share, share);
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, by_size);
    return numbers[count / 2];
}

static double median_ms(const contender *turn) {
    double samples[MOST_SAMPLES], stop = omp_get_wtime() + ROUND_SECONDS;
    size_t count = 0;
    while (count < 3 || (count < MOST_SAMPLES && omp_get_wtime() < stop)) {
        double start = omp_get_wtime();
        run(turn);
        samples[count++] = (omp_get_wtime() - start) * 1e3;
    }
    return median(samples, count);
}

/* Prints a row, and returns the time of the best instruction set on all threads over the copy's. */
static double measure(const char *name, const char *calls) {
    isa sets[] = {ISA_BASELINE, isa_best()};
    struct workload workloads[2];
    contender turns[COLUMNS];
    size_t count = 0;
    int all = omp_get_max_threads();
    for (size_t i = !isa_available(ISA_BASELINE); i < 2; i++) {
        workload_make(&workloads[i], calls, sets[i]);
        turns[count++] = (contender){&workloads[i], .threads = 1};
        turns[count++] = (contender){&workloads[i], .threads = all};
    }
    size_t bytes = workloads[1].moved_bytes / 2;
    char *from = allocate_touched(bytes, false), *to = allocate_touched(bytes, false);
    turns[count++] = (contender){NULL, from, to, bytes, all};

    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < count; i++)
            turns[i].medians[round] = median_ms(&turns[i]);
    }
    printf("%-26s%*s", name, (int)(COLUMNS - count) * 12, "");
    for (size_t i = 0; i < count; i++)
        printf("%12.3f", median(turns[i].medians, ROUNDS));
    double ratio =
        median(turns[count - 2].medians, ROUNDS) / median(turns[count - 1].medians, ROUNDS);
    printf("%8.2f\n", ratio);

    for (size_t i = !isa_available(ISA_BASELINE); i < 2; i++)
        workload_free(&workloads[i]);
    free(from);
    free(to);
    return ratio;
}

typedef struct {
    double log_sum;
    int rows;
} log_mean;

static void add_row(log_mean *total, const char *name, const char *calls) {
    total->log_sum += log(measure(name, calls));
    total->rows++;
}

static void measure_listed(log_mean *total, const char *wanted) {
    FILE *file = fopen(WORKLOADS, "r");
    if (!file)
        err(1, "%s", WORKLOADS);
    char line[1024], group[64], name[64], calls[1024];
    int rows = total->rows;
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "%63[^# \n] %63s %1023[^\n]", group, name, calls) == 3 &&
            (strcmp(wanted, group) == 0 || strcmp(wanted, name) == 0))
            add_row(total, name, calls);
    }
    fclose(file);
    if (total->rows == rows)
        errx(2, "no workload or group is called %s", wanted);
}

int main(int argc, char **argv) {
    if (argc > 1 && argv[1][0] == '-') {
        fputs(usage, stderr);
        return 2;
    }
    setlinebuf(stdout);
    const char *best = isa_name(isa_best());
    int all = omp_get_max_threads();
    printf("%-26s%9s/1 %9s/%-2d%9s/1 %9s/%-2d%9s/%-2d%8s\n", "median ms; threads after /",
           "baseline", "baseline", all, best, best, all, "memcpy", all, "ratio");
    log_mean total = {0};
    if (argc == 1)
        measure_listed(&total, "core");
    for (int i = 1; i < argc; i++) {
        if (strchr(argv[i], '='))
            add_row(&total, argv[i], argv[i]);
        else
            measure_listed(&total, argv[i]);
    }
    printf("geometric mean: %.2f times the copy\n", exp(total.log_sum / total.rows));
}
