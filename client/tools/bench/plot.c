#include "client/tools/bench/plot.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 800, HEIGHT = 500, LEFT = 80, RIGHT = 770, TOP = 80, BOTTOM = 440 };
enum { TITLE_BYTES = 84, LINE_COUNT = PERCENTILE_COUNT - 1, LEGEND_STEP = 75 };
enum { LABEL_CHARACTER_WIDTH = 7, LABEL_HEIGHT = 13 };

/* Told apart with any kind of colour blindness. */
static const char *const colours[LINE_COUNT] = {"#0072b2", "#009e73", "#e69f00", "#cc79a7"};

/* Throughput runs from 0. Latency is logarithmic, between two rungs of the ladder 1, 2, 5, 10... */
typedef struct {
    double step, most;
    int low_rung, high_rung;
} axes;

static double rung_value(int rung) {
    static const double leading[] = {1, 2, 5};
    int decade = (int)floor(rung / 3.0);
    return leading[rung - 3 * decade] * pow(10, decade);
}

static int rung_above(double value) {
    int rung = 3 * (int)floor(log10(value));
    while (rung_value(rung) < value)
        rung++;
    return rung;
}

static bool is_plotted(const struct counters *run) {
    return run->all.latencies.count > 0;
}

/* False if there is nothing to plot. */
static bool fit_axes(const struct report *report, axes *scale) {
    double most = 0, lowest = INFINITY, highest = 0;
    for (size_t i = 0; i < report->run_count; i++) {
        const struct counters *run = report->runs[i];
        if (!is_plotted(run))
            continue;
        most = fmax(most, counters_throughput(run));
        lowest = fmin(lowest, latency_us(&run->all, &percentiles[0]));
        highest = fmax(highest, latency_us(&run->all, &percentiles[LINE_COUNT - 1]));
    }
    if (most == 0 || lowest == 0)
        return false;
    double step = rung_value(rung_above(most / 8));
    /* The margin below is for the points' labels. */
    *scale = (axes){step, step * ceil(most * 1.04 / step), rung_above(lowest / 1.4) - 1,
                    rung_above(highest)};
    return true;
}

static double x_of(const axes *scale, double throughput) {
    return LEFT + (RIGHT - LEFT) * throughput / scale->most;
}

static double y_of(const axes *scale, double us) {
    double low = rung_value(scale->low_rung), high = rung_value(scale->high_rung);
    return BOTTOM - (BOTTOM - TOP) * log(us / low) / log(high / low);
}

/* Cuts between characters, and keeps the user's words from being markup. */
static void print_title(const char *text, FILE *stream) {
    char cut[TITLE_BYTES];
    bool whole = td_escape(td_text_of(text), cut, sizeof cut) == strlen(text);
    fprintf(stream, "<text x='%d' y='30' font-size='15' font-weight='bold'>", LEFT);
    for (const char *at = cut; *at; at++) {
        if (strchr("<>&", *at))
            fprintf(stream, "&#%d;", *at);
        else
            fputc(*at, stream);
    }
    fprintf(stream, "%s</text>\n", whole ? "" : "...");
}

/* The value in the largest of three units, each a thousand times the last, that keeps it at 1 or
 * more. */
static void print_tick(double x, double y, const char *anchor, double value,
                       const char *const units[3], FILE *stream) {
    int unit = (value >= 1e3) + (value >= 1e6);
    fprintf(stream, "<text x='%.1f' y='%.1f' text-anchor='%s'>%g%s</text>\n", x, y, anchor,
            value / pow(1e3, unit), units[unit]);
}

static void draw_axes(const axes *scale, FILE *stream) {
    for (int i = 0; i <= (int)lround(scale->most / scale->step); i++) {
        double x = x_of(scale, i * scale->step);
        fprintf(stream, "<path d='M%.1f %dV%d' stroke='#e4e4e4'/>\n", x, TOP, BOTTOM);
        print_tick(x, BOTTOM + 18, "middle", i * scale->step, (const char *[]){"", "k", "M"},
                   stream);
    }
    for (int rung = scale->low_rung; rung <= scale->high_rung; rung++) {
        double y = y_of(scale, rung_value(rung));
        fprintf(stream, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>\n", LEFT, y, RIGHT);
        print_tick(LEFT - 8, y + 4, "end", rung_value(rung), (const char *[]){" µs", " ms", " s"},
                   stream);
    }
    fprintf(stream,
            "<path d='M%d %dV%dH%d' stroke='#444' fill='none'/>\n"
            "<text x='%d' y='%d' text-anchor='middle'>throughput, requests a second</text>\n"
            "<text transform='translate(18 %d) rotate(-90)' text-anchor='middle'>latency</text>\n",
            LEFT, TOP, BOTTOM, RIGHT, (LEFT + RIGHT) / 2, BOTTOM + 42, (TOP + BOTTOM) / 2);
}

typedef struct {
    bool connections, depth, rate;
} swept;

static swept swept_in(const struct report *report) {
    swept varies = {.connections = report->run_count == 1};
    for (size_t i = 1; i < report->run_count; i++) {
        load_level first = report->runs[0]->level, other = report->runs[i]->level;
        varies.connections |= other.connections != first.connections;
        varies.depth |= other.depth != first.depth;
        varies.rate |= other.rate != first.rate;
    }
    return varies;
}

/* In a sweep of several settings, a line follows the last of them while the others stand still. */
static bool continues(swept varies, load_level before, load_level level) {
    bool same_connections = before.connections == level.connections;
    return varies.rate ? same_connections && before.depth == level.depth
                       : !varies.depth || same_connections;
}

static void draw_line(const struct report *report, const axes *scale, int line, FILE *stream) {
    int legend_x = RIGHT - (LINE_COUNT - line) * LEGEND_STEP + 15;
    fprintf(stream, "<text x='%d' y='58'>%s</text>\n", legend_x + 25, percentiles[line].label);
    fprintf(stream, "<g stroke='%s' stroke-width='2' fill='%s'>\n<path d='M%d 54h20'/>\n",
            colours[line], colours[line], legend_x);
    swept varies = swept_in(report);
    const struct counters *before = NULL;
    for (size_t i = 0; i < report->run_count; i++) {
        const struct counters *run = report->runs[i];
        if (!is_plotted(run))
            continue;
        double x = x_of(scale, counters_throughput(run));
        double y = y_of(scale, latency_us(&run->all, &percentiles[line]));
        fprintf(stream, "<circle cx='%.1f' cy='%.1f' r='2.5'/>\n", x, y);
        if (before && continues(varies, before->level, run->level))
            fprintf(stream, "<path d='M%.1f %.1fL%.1f %.1f'/>\n",
                    x_of(scale, counters_throughput(before)),
                    y_of(scale, latency_us(&before->all, &percentiles[line])), x, y);
        before = run;
    }
    fputs("</g>\n", stream);
}

static td_phrase label_of(swept varies, load_level level) {
    td_phrase text = {""};
    char *end = text.string;
    if (varies.connections)
        end += sprintf(end, "%d", level.connections);
    if (varies.depth)
        end += sprintf(end, "%s%d", varies.connections ? "×" : "", level.depth);
    if (varies.rate)
        sprintf(end, "%s%.7g/s", end > text.string ? " at " : "", level.rate);
    return text;
}

typedef struct {
    td_phrase text;
    double x, y, half_width;
} label;

/* Under the median's point, and within the frame. */
static label place_label(const axes *scale, swept varies, const struct counters *run) {
    label placed = {label_of(varies, run->level)};
    placed.half_width = (double)strlen(placed.text.string) * LABEL_CHARACTER_WIDTH / 2;
    placed.x = fmin(fmax(x_of(scale, counters_throughput(run)), LEFT + placed.half_width),
                    WIDTH - placed.half_width);
    placed.y = y_of(scale, latency_us(&run->all, &percentiles[0])) + 17;
    return placed;
}

static bool covers_earlier(const struct report *report, const axes *scale, swept varies,
                           size_t index) {
    label own = place_label(scale, varies, report->runs[index]);
    for (size_t i = 0; i < index; i++) {
        if (!is_plotted(report->runs[i]))
            continue;
        label other = place_label(scale, varies, report->runs[i]);
        if (fabs(own.x - other.x) < own.half_width + other.half_width &&
            fabs(own.y - other.y) < LABEL_HEIGHT)
            return true;
    }
    return false;
}

static void draw_labels(const struct report *report, const axes *scale, FILE *stream) {
    swept varies = swept_in(report);
    fprintf(stream, "<text x='%d' y='58' fill='#555'>%s transport; labels:%s%s%s%s</text>\n", LEFT,
            report->transport, varies.connections ? " connections" : "",
            varies.connections && varies.depth ? " ×" : "", varies.depth ? " depth" : "",
            !varies.rate                         ? ""
            : varies.connections || varies.depth ? " at rate"
                                                 : " rate");
    /* The white outline keeps a label readable where a line crosses it. */
    fputs("<g text-anchor='middle' stroke='white' stroke-width='3' paint-order='stroke'>\n",
          stream);
    for (size_t i = 0; i < report->run_count; i++) {
        if (!is_plotted(report->runs[i]) || covers_earlier(report, scale, varies, i))
            continue;
        label placed = place_label(scale, varies, report->runs[i]);
        fprintf(stream, "<text x='%.1f' y='%.1f'>%s</text>\n", placed.x, placed.y,
                placed.text.string);
    }
    fputs("</g>\n", stream);
}

bool plot_report(const struct report *report, FILE *stream) {
    axes scale;
    if (!fit_axes(report, &scale))
        return false;
    fprintf(stream,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'"
            " font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    print_title(report->mix->path ?: report->mix->entries[0].label, stream);
    draw_axes(&scale, stream);
    for (int line = LINE_COUNT - 1; line >= 0; line--)
        draw_line(report, &scale, line, stream);
    draw_labels(report, &scale, stream);
    fputs("</svg>\n", stream);
    return true;
}
