#include "client/tools/ctl/profile.h"

#include "client/tools/format.h"

#include <stdlib.h>
#include <string.h>

enum { OP_WIDTH = 22 };

/* Of one step, or the sum of several. */
typedef struct {
    const char *op;
    size_t steps;
    double time_ns, flops, bytes;
} cost;

static cost cost_of(const td_value *step) {
    return (cost){td_member(step, "op")->text, 1, td_member(step, "time_ns")->real,
                  td_member(step, "flops")->real, td_member(step, "bytes")->real};
}

static void add_cost(cost *sum, cost more) {
    *sum = (cost){more.op, sum->steps + 1, sum->time_ns + more.time_ns, sum->flops + more.flops,
                  sum->bytes + more.bytes};
}

static double ratio(double amount, double base) {
    return base > 0 ? amount / base : 0;
}

static void print_heading(const char *first, const char *last, FILE *stream) {
    fprintf(stream, "%5s %-*s %9s %6s %8s %9s %7s%s\n", first, OP_WIDTH, "operator", "ms", "share",
            "GFLOP/s", "MiB", "GB/s", last);
}

/* Leaves the line open. */
static void print_cost(size_t number, cost part, cost total, FILE *stream) {
    fprintf(stream, "%5zu %-*s %9.3f %5.1f%% %8.1f %9.3f %7.1f", number, OP_WIDTH,
            format_text(part.op), part.time_ns / 1e6, 100 * ratio(part.time_ns, total.time_ns),
            ratio(part.flops, part.time_ns), part.bytes / 0x1p20, ratio(part.bytes, part.time_ns));
}

static int slowest_first(const void *a, const void *b) {
    double a_ns = ((const cost *)a)->time_ns, b_ns = ((const cost *)b)->time_ns;
    return (a_ns < b_ns) - (a_ns > b_ns);
}

static size_t step_count(const td_value *profile) {
    return profile->type == TD_LIST ? profile->count : 0;
}

void profile_print_table(const td_value *profile, FILE *stream) {
    size_t count = step_count(profile), op_count = 0;
    cost total = {0}, *ops = arena_allocate(count + 1, sizeof *ops);
    for (size_t i = 0; i < count; i++) {
        cost step = cost_of(&profile->items[i]);
        size_t op = 0;
        while (op < op_count && strcmp(ops[op].op, step.op) != 0)
            op++;
        op_count += op == op_count;
        add_cost(&ops[op], step);
        add_cost(&total, step);
    }
    total.op = "total";
    print_heading("step", "  result", stream);
    for (size_t i = 0; i < count; i++) {
        const td_value *step = &profile->items[i];
        const char *label = td_member(step, "label")->text;
        print_cost(i, cost_of(step), total, stream);
        fprintf(stream, "  %s%s%s\n", format_head(step), *label ? "  " : "", format_text(label));
    }
    fputc('\n', stream);
    print_heading("steps", "", stream);
    qsort(ops, op_count, sizeof *ops, slowest_first);
    ops[op_count] = total;
    for (size_t op = 0; op <= op_count; op++) {
        print_cost(ops[op].steps, ops[op], total, stream);
        fputc('\n', stream);
    }
}

void profile_print_trace(const td_value *profile, FILE *stream) {
    fputs("{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n"
          "{\"name\": \"process_name\", \"ph\": \"M\", \"pid\": 1, \"args\": {\"name\": "
          "\"tensord\"}}",
          stream);
    for (size_t i = 0; i < step_count(profile); i++) {
        const td_value *step = &profile->items[i];
        cost part = cost_of(step);
        fprintf(stream,
                ",\n{\"name\": %s, \"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"ts\": %.3f, "
                "\"dur\": %.3f, \"args\": {\"label\": %s, \"result\": %s, \"flops\": %.0f, "
                "\"bytes\": %.0f, \"GFLOP/s\": %.1f, \"GB/s\": %.1f}}",
                format_json(part.op), td_member(step, "start_ns")->real / 1e3, part.time_ns / 1e3,
                format_json(td_member(step, "label")->text), format_json(format_head(step)),
                part.flops, part.bytes, ratio(part.flops, part.time_ns),
                ratio(part.bytes, part.time_ns));
    }
    fputs("\n]}\n", stream);
}
