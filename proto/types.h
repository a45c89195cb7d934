/* Tensors and errors, as the daemon and its clients both know them. */
#ifndef TENSORD_TYPES_H
#define TENSORD_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TD_API __attribute__((visibility("default")))

/* No dtype is 0, so a zeroed tensor stands for none. */
typedef enum {
    TD_FLOAT32 = 1,
    TD_FLOAT64,
    TD_UINT8,
    TD_INT64,
    TD_BOOL8, /* one byte: any but 0 is true, and results hold 0 or 1 */
    TD_INT8,
    TD_INT16,
    TD_UINT16,
    TD_INT32,
    TD_FLOAT16,
} td_dtype;

enum { TD_MAX_RANK = 8 };

/* A view of row-major elements without gaps. It owns nothing. */
typedef struct td_tensor {
    td_dtype dtype;
    int rank;
    int64_t shape[TD_MAX_RANK];
    void *data;
} td_tensor;

/* The name on the wire, such as "float32", and the bytes in an element; NULL and 0 for no dtype. */
TD_API const char *td_dtype_name(td_dtype dtype);
TD_API size_t td_dtype_size(td_dtype dtype);

/* The size of a tensor whose shape is within the protocol's limits. */
TD_API int64_t td_tensor_count(const td_tensor *tensor);
TD_API size_t td_tensor_bytes(const td_tensor *tensor);

/* Those from `disconnected` to `system` arise in a client. New ones go last. */
#define TD_CODES(X)                              \
    X(TD_OK, "ok")                               \
    X(TD_INVALID_ARGUMENT, "invalid_argument")   \
    X(TD_UNKNOWN_METHOD, "unknown_method")       \
    X(TD_NOT_FOUND, "not_found")                 \
    X(TD_TOO_LARGE, "too_large")                 \
    X(TD_OVERLOADED, "overloaded")               \
    X(TD_CANCELLED, "cancelled")                 \
    X(TD_DEADLINE_EXCEEDED, "deadline_exceeded") \
    X(TD_UNAUTHENTICATED, "unauthenticated")     \
    X(TD_SHUTTING_DOWN, "shutting_down")         \
    X(TD_PROTOCOL, "protocol")                   \
    X(TD_DISCONNECTED, "disconnected")           \
    X(TD_TIMED_OUT, "timed_out")                 \
    X(TD_NO_MEMORY, "no_memory")                 \
    X(TD_SYSTEM, "system")                       \
    X(TD_UNSUPPORTED, "unsupported")

#define TD_CODE_CONSTANT(constant, name) constant,
typedef enum { TD_CODES(TD_CODE_CONSTANT) } td_code;
#undef TD_CODE_CONSTANT

typedef struct td_error {
    td_code code;
    char message[508]; /* for people: one line of UTF-8 */
} td_error;

/* The name on the wire, such as "not_found". */
TD_API const char *td_code_name(td_code code);

#ifdef __cplusplus
}
#endif

#endif
