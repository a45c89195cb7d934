/* Tensors of indices: int32 or int64, where a negative one counts from the end of its axis.
 *
 * They may lie in shared memory, and change at any moment. So each is read exactly once for each
 * use, and the value that was checked is the one that is used. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/unaligned.h"

#include <string.h>

#define INDICES_ARG(state, ...) TENSOR_ARG(state, indices, __VA_ARGS__, .any_dtype = true)

/* The size of an element of x. These operators have one build for all dtypes. */
#define BYTES_OF(op) ((int64_t)td_dtype_size((op)->x.dtype))

/* A guess at the time to follow one index, which may miss the cache. */
enum { LOOKUP_NS = 4 };

/* Fails unless the argument called `name` is int32 or int64. */
bool require_integers(const char *name, const td_tensor *given, td_error *error);

static inline bool require_indices(const td_tensor *indices, td_error *error) {
    return require_integers("indices", indices, error);
}

/* For indices that each stand at a place of x, and move along `*axis`, which this resolves. */
bool require_element_indices(const td_tensor *indices, const td_tensor *x, int64_t *axis,
                             td_error *error);

/* Sets the error. */
__attribute__((cold)) void refuse_index(int64_t index, int64_t length, td_error *error);

static inline int64_t read_integer(const void *items, td_dtype dtype, int64_t at) {
    return dtype == TD_INT32 ? ((const volatile any_int32 *)items)[at]
                             : ((const volatile any_int64 *)items)[at];
}

/* Reads index number `at`, for an axis of `length`. Gives -1 and the error if it is out of range.
 */
static inline int64_t read_index(const void *indices, td_dtype dtype, int64_t at, int64_t length,
                                 td_error *error) {
    int64_t given = read_integer(indices, dtype, at);
    int64_t index = given < 0 ? given + length : given;
    if ((uint64_t)index < (uint64_t)length)
        return index;
    refuse_index(given, length, error);
    return -1;
}

/* A copy of a size that the compiler knows is one instruction. */
static inline void copy_bytes(char *to, const char *from, int64_t bytes) {
    if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 1)
        memcpy(to, from, 1);
    else
        memcpy(to, from, (size_t)bytes);
}

/* Consecutive axes of a tensor, which a tuple of `depth` indices addresses. Each tuple picks one of
 * `count` slices, of `slice_elements` each. */
typedef struct {
    td_dtype dtype; /* of the indices */
    int depth;
    int64_t lengths[TD_MAX_RANK];
    int64_t count, slice_elements;
} indexed_axes;

indexed_axes indexed_axes_of(const td_tensor *x, int first, int depth, td_dtype dtype);

/* For indices whose last axis holds the tuples, and which address the axes of x from `first` on. */
bool plan_tuples(const td_tensor *x, int first, const td_tensor *indices, indexed_axes *axes,
                 td_error *error);

/* The slice that tuple number `tuple` picks, or -1 with the error. */
static inline int64_t read_tuple(const indexed_axes *axes, const void *indices, int64_t tuple,
                                 td_error *error) {
    int64_t slice = 0;
    for (int i = 0; i < axes->depth; i++) {
        int64_t index =
            read_index(indices, axes->dtype, tuple * axes->depth + i, axes->lengths[i], error);
        if (index < 0)
            return -1;
        slice = slice * axes->lengths[i] + index;
    }
    return slice;
}

/* Gives the result the first `leading` axes of `like`, and then the axes of x from `first` on. */
bool plan_shape_with_slices(op_plan *plan, const td_tensor *like, int leading, const td_tensor *x,
                            int first, td_error *error);
