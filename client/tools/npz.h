/* NumPy's .npz format: a ZIP archive with a .npy file for each array. */
#pragma once

#include "client/lib/tensord.h"
#include "client/tools/file.h"
#include "client/tools/output.h"

#define ZIP_MAGIC "PK\3\4"

/* Gives the .npy file of the array `name`. With `or_only`, an archive of one array gives that one,
 * whatever its name. The caller frees the member's bytes, even after a failure. */
bool npz_extract(const struct file *archive, const char *name, bool or_only, struct file *member,
                 td_error *error);

/* Writes the arrays uncompressed, as numpy.savez does. One without a name is "arr_0". */
bool npz_write(struct output *output, const td_result *arrays, size_t count, td_error *error);
