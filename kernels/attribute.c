#include "kernels/attribute.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

attribute attribute_of_signed(int64_t number) {
    return (attribute){ATTRIBUTE_NUMBER, .number = (double)number, .bits = (uint64_t)number};
}

attribute attribute_of_unsigned(uint64_t number) {
    return (attribute){ATTRIBUTE_NUMBER, .number = (double)number, .bits = number};
}

attribute attribute_of_double(double number) {
    uint64_t magnitude = fabs(number) < 0x1p64 ? (uint64_t)fabs(number) : 0;
    return (attribute){ATTRIBUTE_NUMBER, .number = number,
                       .bits = number < 0 ? -magnitude : magnitude};
}

td_phrase attribute_phrase(const attribute *given) {
    td_phrase phrase = {"nothing"};
    if (given->kind == ATTRIBUTE_NUMBER)
        snprintf(phrase.string, sizeof phrase.string, "%.15g", given->number);
    else if (given->kind == ATTRIBUTE_BOOL)
        snprintf(phrase.string, sizeof phrase.string, "%s", given->flag ? "true" : "false");
    else if (given->kind == ATTRIBUTE_TEXT)
        phrase = td_quote(given->text);
    else if (given->kind == ATTRIBUTE_LIST)
        snprintf(phrase.string, sizeof phrase.string, "a list of %zu", given->list.count);
    else if (given->kind == ATTRIBUTE_OTHER)
        snprintf(phrase.string, sizeof phrase.string, "%s", given->description);
    return phrase;
}

bool attribute_to_integer(const attribute *given, int64_t least, int64_t *integer,
                          td_error *error) {
    if (given->kind != ATTRIBUTE_NUMBER || !isfinite(given->number) ||
        given->number != trunc(given->number))
        return td_fail(error, TD_INVALID_ARGUMENT, "expected an integer, got %s",
                       attribute_phrase(given).string);
    if (fabs(given->number) > (double)TD_MAX_COUNT)
        return td_fail(error, TD_TOO_LARGE, "%s is over the limit of 2^40",
                       attribute_phrase(given).string);
    *integer = (int64_t)given->number;
    return *integer >= least ||
           td_fail(error, TD_INVALID_ARGUMENT, "expected at least %" PRId64 ", got %" PRId64, least,
                   *integer);
}
