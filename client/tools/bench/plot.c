#include "client/tools/bench/plot.h"

#include "client/tools/arena.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 800, LEFT = 80, RIGHT = 770, TOP = 80, INSET = 20 };
enum { PANEL_COUNT = 3, PANEL_HEIGHT = 150, PANEL_STRIDE = PANEL_HEIGHT + 60 };
enum { LEGEND_TOP = TOP + PANEL_COUNT * PANEL_STRIDE + 5, LEGEND_COLUMNS = 3, LEGEND_ROW = 20 };
enum { TITLE_BYTES = 84, TICK_SPACING = 38 };

typedef enum { SETTING_CONNECTIONS, SETTING_DEPTH, SETTING_RATE, SETTING_COUNT } setting;

static const char *const setting_names[SETTING_COUNT] = {"connections", "depth", "rate"};

static const struct {
    const char *title;
    double fraction; /* of the latency percentile; 0 for throughput */
} panels[PANEL_COUNT] = {{"throughput, requests a second", 0},
                         {"median latency", 0.5},
                         {"99th percentile of latency", 0.99}};

/* The counts of colours, markers and dashes have no common factor, so neighbouring series differ in
 * all three, and 84 series are all distinct. The colours suit every kind of colour blindness. */
static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                      "#000000", "#e69f00", "#56b4e9"};
static const char *const markers[] = {"m-4 0a4 4 0 0 0 8 0a4 4 0 0 0-8 0", "m-4-4h8v8h-8z",
                                      "m0-5l5 9h-10z", "m0-5l5 5l-5 5l-5-5z"};
static const char *const dashes[] = {"none", "8 3", "2 3"};

#define CYCLE(array, index) (array)[(index) % (sizeof(array) / sizeof *(array))]

struct plot {
    struct counters **runs; /* those with a success, by series and then along the x axis */
    size_t count;
    size_t value_counts[SETTING_COUNT];
    setting x;
    double least_x, most_x;
    FILE *stream;
};

static double value_of(const struct counters *run, setting which) {
    return (double[]){run->level.connections, run->level.depth, run->level.rate}[which];
}

static int compare(double a, double b) {
    return (a > b) - (a < b);
}

static int compare_series(const struct counters *a, const struct counters *b, setting x) {
    int order = 0;
    for (setting which = 0; which < SETTING_COUNT && order == 0; which++)
        order = which == x ? 0 : compare(value_of(a, which), value_of(b, which));
    return order;
}

static int compare_runs(const void *first, const void *second, void *context) {
    const struct counters *a = *(struct counters *const *)first,
                          *b = *(struct counters *const *)second;
    setting x = *(setting *)context;
    return compare(!a->all.latencies.count, !b->all.latencies.count) ?: compare_series(a, b, x) ?: compare(value_of(a, x), value_of(b, x));
}

static size_t count_values(const struct report *report, setting which) {
    size_t count = 0;
    for (size_t i = 0; i < report->run_count; i++) {
        size_t first = 0;
        while (value_of(report->runs[first], which) != value_of(report->runs[i], which))
            first++;
        count += first == i;
    }
    return count;
}

static struct plot arrange(struct report *report, FILE *stream) {
    struct plot plot = {report->runs, .least_x = INFINITY, .stream = stream};
    for (setting which = 0; which < SETTING_COUNT; which++) {
        size_t count = plot.value_counts[which] = count_values(report, which);
        if (count > 1 && count >= plot.value_counts[plot.x])
            plot.x = which;
    }
    qsort_r(report->runs, report->run_count, sizeof(struct counters *), compare_runs, &plot.x);
    for (; plot.count < report->run_count && plot.runs[plot.count]->all.latencies.count;
         plot.count++) {
        plot.least_x = fmin(plot.least_x, value_of(plot.runs[plot.count], plot.x));
        plot.most_x = fmax(plot.most_x, value_of(plot.runs[plot.count], plot.x));
    }
    return plot;
}

static bool starts_series(const struct plot *plot, size_t index) {
    return index == 0 || compare_series(plot->runs[index - 1], plot->runs[index], plot->x) != 0;
}

/* ---- Axes ---- */

/* The sequence 1, 2, 5, 10, 20..., in which 1 has the index 0. */
static double round_number(int index) {
    int decade = (int)floor(index / 3.0);
    return (double[]){1, 2, 5}[index - 3 * decade] * pow(10, decade);
}

static int round_index_above(double value) {
    int index = 3 * (int)floor(log10(value));
    while (round_number(index) < value)
        index++;
    return index;
}

/* Its ticks are the multiples of `step` from `first` to `last`. With a step of 0 it is logarithmic,
 * and they are the round numbers with those indices. */
typedef struct {
    double step;
    int first, last;
    int top;
} y_axis;

static double tick_value(y_axis axis, int tick) {
    return axis.step > 0 ? tick * axis.step : round_number(tick);
}

static double y_position(y_axis axis, double value) {
    double low = tick_value(axis, axis.first), high = tick_value(axis, axis.last);
    return axis.top +
           PANEL_HEIGHT * (1 - (axis.step > 0 ? value / high : log(value / low) / log(high / low)));
}

/* Logarithmic, since sweeps mostly double. */
static double x_position(const struct plot *plot, double value) {
    double range = log(plot->most_x / plot->least_x);
    return LEFT + INSET +
           (RIGHT - LEFT - 2 * INSET) * (range > 0 ? log(value / plot->least_x) / range : 0.5);
}

static double measure(const struct counters *run, int panel) {
    double fraction = panels[panel].fraction;
    double value = fraction > 0 ? (double)histogram_quantile(&run->all.latencies, fraction) / 1e3
                                : counters_rate(run, (double)run->all.latencies.count);
    return fmax(value, 1e-3);
}

static y_axis fit_y_axis(const struct plot *plot, int panel) {
    double least = INFINITY, most = 0;
    for (size_t i = 0; i < plot->count; i++) {
        least = fmin(least, measure(plot->runs[i], panel));
        most = fmax(most, measure(plot->runs[i], panel));
    }
    int top = TOP + panel * PANEL_STRIDE;
    if (panels[panel].fraction > 0)
        return (y_axis){0, round_index_above(least) - 1, round_index_above(most), top};
    double step = round_number(round_index_above(most / 5));
    return (y_axis){step, 0, (int)ceil(most / step), top};
}

/* The three units are each a thousand times the last. */
static void print_tick(double x, double y, const char *anchor, double value,
                       const char *const units[3], FILE *stream) {
    int unit = (value >= 1e3) + (value >= 1e6);
    fprintf(stream, "<text x='%.1f' y='%.1f' text-anchor='%s'>%g%s</text>\n", x, y, anchor,
            value / pow(1e3, unit), units[unit]);
}

static double next_x_value(const struct plot *plot, double previous) {
    double next = INFINITY;
    for (size_t i = 0; i < plot->count; i++) {
        if (value_of(plot->runs[i], plot->x) > previous)
            next = fmin(next, value_of(plot->runs[i], plot->x));
    }
    return next;
}

static void draw_axes(const struct plot *plot, int panel, y_axis axis) {
    static const char *const counts[] = {"", "k", "M"}, *const times[] = {" µs", " ms", " s"};
    FILE *stream = plot->stream;
    int bottom = axis.top + PANEL_HEIGHT;
    for (int tick = axis.first; tick <= axis.last; tick++) {
        if (axis.last - axis.first > 9 && tick % 3 != 0)
            continue;
        double y = y_position(axis, tick_value(axis, tick));
        fprintf(stream, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>\n", LEFT, y, RIGHT);
        print_tick(LEFT - 8, y + 4, "end", tick_value(axis, tick), axis.step > 0 ? counts : times,
                   stream);
    }
    for (double value = 0, labelled_x = 0; isfinite(value = next_x_value(plot, value));) {
        double x = x_position(plot, value);
        if (x - labelled_x < TICK_SPACING)
            continue;
        labelled_x = x;
        fprintf(stream, "<path d='M%.1f %dV%d' stroke='#e4e4e4'/>\n", x, axis.top, bottom);
        print_tick(x, bottom + 18, "middle", value, counts, stream);
    }
    fprintf(stream,
            "<path d='M%d %dV%dH%d' stroke='#444' fill='none'/>\n"
            "<text x='%d' y='%d' font-weight='bold'>%s</text>\n",
            LEFT, axis.top, bottom, RIGHT, LEFT, axis.top - 10, panels[panel].title);
}

/* ---- Series ---- */

static void draw_marker(size_t series, double x, double y, FILE *stream) {
    fprintf(stream, "<path class='marker' d='M%.1f %.1f%s' fill='%s'/>\n", x, y,
            CYCLE(markers, series), CYCLE(colours, series));
}

/* Such a point is not what its place on the x axis says. */
static bool is_overloaded(const struct counters *run) {
    return counters_fell_behind(run) || run->all.errors > 0;
}

static void draw_cross(double x, double y, FILE *stream) {
    fprintf(stream,
            "<path class='overloaded' d='M%.1f %.1fm-8-8l16 16m0-16l-16 16' stroke='#c00'"
            " stroke-width='2'/>\n",
            x, y);
}

static void explain_crosses(const struct plot *plot) {
    size_t i = 0;
    while (i < plot->count && !is_overloaded(plot->runs[i]))
        i++;
    if (i < plot->count)
        fprintf(plot->stream,
                "<text x='%d' y='44' text-anchor='end' fill='#c00'>crossed out: overloaded, so "
                "requests failed or the rate was not kept up</text>\n",
                RIGHT);
}

/* The caller writes the points, and closes the tag. */
static void start_line(size_t series, FILE *stream) {
    fprintf(stream,
            "<polyline stroke='%s' stroke-dasharray='%s' stroke-width='2' fill='none' points='",
            CYCLE(colours, series), CYCLE(dashes, series));
}

static void draw_panel(const struct plot *plot, int panel) {
    y_axis axis = fit_y_axis(plot, panel);
    draw_axes(plot, panel, axis);
    for (size_t series = 0, first = 0, end; first < plot->count; series++, first = end) {
        start_line(series, plot->stream);
        for (end = first; end < plot->count && (end == first || !starts_series(plot, end)); end++)
            fprintf(plot->stream, "%.1f,%.1f ",
                    x_position(plot, value_of(plot->runs[end], plot->x)),
                    y_position(axis, measure(plot->runs[end], panel)));
        fputs("'/>\n", plot->stream);
        for (size_t i = first; i < end; i++) {
            double x = x_position(plot, value_of(plot->runs[i], plot->x));
            double y = y_position(axis, measure(plot->runs[i], panel));
            draw_marker(series, x, y, plot->stream);
            if (is_overloaded(plot->runs[i]))
                draw_cross(x, y, plot->stream);
        }
    }
}

/* As "connections 2, depth 4": the settings that are not on the x axis. */
static td_phrase describe_series(const struct plot *plot, const struct counters *run) {
    td_phrase list = {""};
    for (setting which = 0; which < SETTING_COUNT; which++) {
        if (which != plot->x && value_of(run, which) > 0)
            td_list_append(&list,
                           arena_print("%s %.7g", setting_names[which], value_of(run, which)));
    }
    return list;
}

static void draw_legend(const struct plot *plot) {
    for (size_t i = 0, series = 0; i < plot->count; i++) {
        if (!starts_series(plot, i))
            continue;
        int x = LEFT + (int)(series % LEGEND_COLUMNS) * (RIGHT - LEFT) / LEGEND_COLUMNS;
        int y = LEGEND_TOP + (int)(series / LEGEND_COLUMNS) * LEGEND_ROW;
        start_line(series, plot->stream);
        fprintf(plot->stream, "%d,%d %d,%d'/>\n<text x='%d' y='%d'>%s</text>\n", x, y, x + 36, y,
                x + 42, y + 4, describe_series(plot, plot->runs[i]).string);
        draw_marker(series++, x + 18, y, plot->stream);
    }
}

/* Cuts between characters, and keeps the user's words from being markup. */
static void print_title(const char *text, FILE *stream) {
    char cut[TITLE_BYTES];
    bool whole = td_escape(td_text_of(text), cut, sizeof cut) == strlen(text);
    fprintf(stream, "<text x='%d' y='26' font-size='15' font-weight='bold'>", LEFT);
    for (const char *at = cut; *at; at++) {
        if (strchr("<>&", *at))
            fprintf(stream, "&#%d;", *at);
        else
            fputc(*at, stream);
    }
    fprintf(stream, "%s</text>\n", whole ? "" : "...");
}

bool plot_report(struct report *report, FILE *stream) {
    struct plot plot = arrange(report, stream);
    if (plot.count == 0)
        return false;
    int series = 0;
    for (size_t i = 0; i < plot.count; i++)
        series += starts_series(&plot, i);
    int height = LEGEND_TOP + (series + LEGEND_COLUMNS - 1) / LEGEND_COLUMNS * LEGEND_ROW;
    fprintf(stream,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'"
            " font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='44' fill='#555'>%s transport</text>\n"
            "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n",
            WIDTH, height, WIDTH, height, LEFT, report->transport, (LEFT + RIGHT) / 2,
            LEGEND_TOP - 27, setting_names[plot.x]);
    print_title(report->mix->path ?: report->mix->entries[0].label, stream);
    for (int panel = 0; panel < PANEL_COUNT; panel++)
        draw_panel(&plot, panel);
    draw_legend(&plot);
    explain_crosses(&plot);
    fputs("</svg>\n", stream);
    return true;
}
