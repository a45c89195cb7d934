/* Tensors as the Open Inference Protocol writes them in JSON: its datatypes, and their numbers.
 *
 * JSON has no infinity and no NaN. An infinity is written as 1e39, which rounds to one, or for
 * float64 as the largest number. NaN is written as null. */
#pragma once

#include "proto/tensor.h"

/* Such as "FP32". */
const char *td_datatype_name(td_dtype dtype);

bool td_datatype_parse(td_text name, td_dtype *dtype, td_error *error);

/* The most that td_write_element writes. */
size_t td_element_text_bytes(td_dtype dtype);

/* Writes text that reads back to the same bits, and returns its end. The element need not be
 * aligned. */
char *td_write_element(char *text, td_dtype dtype, const void *element);

/* Takes a JSON number, which some other character follows. False if it is out of the dtype's range,
 * or a fraction for an integer. */
bool td_read_element(td_text number, td_dtype dtype, void *element);

double td_float16_value(uint16_t bits);
