/* libtensord: calls the tensord daemon.
 *
 *     td_client *client = td_connect(NULL, &error);
 *     td_call(client, "pad", TD_ARGS(td_tensor_arg("x", &x), td_int_arg("pads", 1)), &y, &error);
 *
 * A function that can fail returns false, 0 or NULL, and fills in `error` unless that is NULL. One
 * thread at a time may use a client. The library has no threads and no global state, and never
 * prints, exits or raises SIGPIPE. */
#ifndef TENSORD_H
#define TENSORD_H

#include "../../proto/types.h"

#ifdef __cplusplus
#include <initializer_list>
extern "C" {
#endif

/* ---- Connections ---- */

typedef struct td_client td_client;

/* Zero means the default. Later versions add fields at the end, and tell from `size` which ones a
 * program knows. */
typedef struct td_settings {
    size_t size; /* sizeof(td_settings) */

    /* Sent on TCP only. The first that is set counts: `token`, the first line of `token_file`,
     * $TENSORD_TOKEN, the first line of the file $TENSORD_TOKEN_FILE. */
    const char *token;
    const char *token_file;

    int connect_timeout_ms; /* default 10,000; it includes the token's check */

    /* A request with no reply after this long ends with TD_TIMED_OUT, and so does the connection.
     * Default: no limit. It guards against a hung daemon; td_timeout_ms keeps the connection.
     * Memory from td_alloc that the daemon might still write to then stops being shared. That of
     * td_attach cannot, so with this setting its results come through the socket. */
    int reply_timeout_ms;

    /* Above 0, the client reconnects by itself, and sends a request again up to this many times
     * after a broken connection, `overloaded` or `shutting_down`. It never repeats one that stores,
     * uses a private name, or has passed a chunk to its callback. */
    int retries;
    int backoff_ms; /* the first wait, default 20; each is about twice the last, up to 2 s */

    /* TCP only: a host that acknowledges nothing for this long is gone. Default 30,000. */
    int host_timeout_ms;

    /* Lets `retries` repeat a request in shared memory too, unless its result overwrites an input
     * or the daemon that had it may still be writing the result. */
    bool retry_shared;
} td_settings;

/* As in TD_SETTINGS(.retries = 3). C only. */
#define TD_SETTINGS(...) (&(const td_settings){.size = sizeof(td_settings), __VA_ARGS__})

/* `address` is "unix:PATH" or "tcp:HOST:PORT". NULL means $TENSORD_ADDRESS, else the user's own
 * daemon, else the system's. `settings` may be NULL. */
TD_API td_client *td_connect(const char *address, td_error *error);
TD_API td_client *td_connect_with(const char *address, const td_settings *settings,
                                  td_error *error);

/* Abandons what is in flight, and frees every reply and all memory from td_alloc. If the daemon is
 * writing to memory from td_attach, it waits up to a second for that to stop. Takes NULL. */
TD_API void td_close(td_client *client);

/* ---- Arguments ---- */

/* Gets a result's bytes in order, as they arrive; `whole` has its dtype and shape. The bytes last
 * until it returns. False cancels the request. It must not use the client. */
typedef bool td_chunk_callback(void *context, const td_tensor *whole, size_t offset,
                               const void *bytes, size_t size);

/* An argument, an option or a step, made by one of the functions below; the fields are private.
 * They come in arrays that end with a zeroed one, and NULL is an empty array. What one points to is
 * read when the request is sent, but a tensor's elements must stay as they are until the reply. */
typedef struct td_arg {
    int kind;
    const char *name;
    const void *pointer;
    union {
        int64_t integer;
        double real;
        td_chunk_callback *callback;
        const int64_t *strides;
    } value;
} td_arg;

/* An array that lasts to the end of the block; in C++, of the statement. */
#ifdef __cplusplus
#define TD_ARGS(...) (std::initializer_list<td_arg>{__VA_ARGS__, td_arg()}.begin())
#else
#define TD_ARGS(...) ((const td_arg[]){__VA_ARGS__, {0}})
#endif

TD_API td_arg td_tensor_arg(const char *name, const td_tensor *tensor);
TD_API td_arg td_named_arg(const char *name, const char *tensor_name); /* stored, or a step's */
TD_API td_arg td_int_arg(const char *name, int64_t value);
TD_API td_arg td_float_arg(const char *name, double value);
TD_API td_arg td_bool_arg(const char *name, bool value);
TD_API td_arg td_text_arg(const char *name, const char *text);
TD_API td_arg td_ints_arg(const char *name, const int64_t *values, size_t count);
TD_API td_arg td_list_arg(const char *name, const td_arg *items); /* their names are ignored */
TD_API td_arg td_map_arg(const char *name, const td_arg *entries);

/* A view: `tensor->data` points at its first element, and each axis has a stride in elements, which
 * may be 0 or negative. Outside shared memory, the gaps between elements are sent too. */
TD_API td_arg td_strided_arg(const char *name, const td_tensor *tensor, const int64_t *strides);

/* As in TD_INTS_ARG("pads", 1, 2). C only. */
#define TD_INTS_ARG(name, ...)                        \
    td_ints_arg(name, (const int64_t[]){__VA_ARGS__}, \
                sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* The arguments of the method "run" are its steps. Those of a step may include td_as, which names
 * its result for later steps, and td_store. Repeat them for a step with several results. */
TD_API td_arg td_step(const char *op, const td_arg *args);
TD_API td_arg td_as(const char *tensor_name);
#define TD_STEP(op, ...) td_step(op, TD_ARGS(__VA_ARGS__))

/* The tensors for "infer", each under the name of one of the model's inputs. */
#define TD_INPUTS(...) td_map_arg("inputs", TD_ARGS(__VA_ARGS__))

/* Asks "infer" for one of the model's outputs, or "run" for a step's result. It may be repeated. */
TD_API td_arg td_output(const char *name);

/* Options go among the arguments. These three say where the result goes, and exclude each other:
 * into the elements of `buffer`, which must have room for it; to a callback; or into the daemon.
 * Several results follow one another in `buffer`, each at a multiple of 64 bytes from its start. */
TD_API td_arg td_into(const td_tensor *buffer);
TD_API td_arg td_on_chunk(td_chunk_callback *callback, void *context);
TD_API td_arg td_store(const char *tensor_name);

/* Checks the request and gives the result's dtype and shape. Inputs need no elements. */
TD_API td_arg td_dry_run(void);

/* Has the daemon give up with TD_DEADLINE_EXCEEDED. */
TD_API td_arg td_timeout_ms(int64_t timeout_ms);

/* Has the daemon time each fused step, for td_reply.profile. */
TD_API td_arg td_profile(void);

/* Forces a result through the socket, in chunks or in one message. By default it goes through
 * shared memory if it can, and else in chunks unless td_into shows that it is small. An operator
 * with several results, such as "topk", cannot be streamed: give it td_stream(false). */
TD_API td_arg td_stream(bool in_chunks);

/* ---- Pipelines that are built in loops, or in several functions ---- */

typedef struct td_pipeline td_pipeline;

/* These three report nothing. If one runs out of memory, the request that uses the pipeline
 * fails. */
TD_API td_pipeline *td_pipeline_new(void);

/* Copies all but the elements of tensors. Returns the result's name, for td_named_arg. */
TD_API const char *td_add_step(td_pipeline *pipeline, const char *op, const td_arg *args);

/* Stands for all its steps among the arguments of "run", in any number of requests. */
TD_API td_arg td_steps(const td_pipeline *pipeline);

TD_API void td_pipeline_free(td_pipeline *pipeline);

/* ---- Replies ---- */

typedef enum { TD_NIL, TD_BOOL, TD_INT, TD_FLOAT, TD_TEXT, TD_LIST, TD_MAP } td_value_type;

/* A result other than a tensor. Fields that its type lacks are 0 or "". */
typedef struct td_value {
    td_value_type type;
    const char *key;  /* its key, if it is in a map */
    int64_t integer;  /* TD_INT and TD_BOOL */
    double real;      /* TD_FLOAT and TD_INT */
    const char *text; /* terminated, and otherwise as the daemon sent it */
    size_t count;     /* of the items, or of the text's bytes */
    const struct td_value *items;
} td_value;

/* Never NULL: it is a TD_NIL if `map` has no such key, or is no map. */
TD_API const td_value *td_member(const td_value *map, const char *key);

typedef struct td_result {
    const char *name;
    td_tensor tensor;
} td_result;

/* Only the library makes these, and later versions add fields at the end. */
typedef struct td_reply {
    uint32_t id;
    void *context;    /* as given to td_send */
    td_error error;   /* its code is TD_OK on success */
    td_tensor tensor; /* zeroed if there is none; `data` is NULL if its elements went elsewhere */
    td_value value;   /* from `ping`, `info`, `ops`, `stats`, `list` and the like */
    int retries;      /* how often the request was sent again */

    /* All the results, of which `tensor` is the first. A lone tensor's name is "". */
    size_t result_count;
    const td_result *results;

    td_value profile; /* with td_profile: a list of maps, one for each step */
} td_reply;

/* The result that has this name, or NULL. */
TD_API const td_tensor *td_result_of(const td_reply *reply, const char *name);

/* Ends a reply, with its value and any elements that the library found room for. Takes NULL. */
TD_API void td_release(td_client *client, td_reply *reply);

/* ---- Blocking calls; other requests may be in flight ---- */

/* Calls an operator, or "infer", "run", "get", "put" or "drop", and gives its first result.
 * `result` may be NULL. Unless an option sent the elements elsewhere, they are the caller's to
 * free. */
TD_API bool td_call(td_client *client, const char *method, const td_arg *args, td_tensor *result,
                    td_error *error);

/* Calls any method, and returns the reply if that is a success. */
TD_API td_reply *td_query(td_client *client, const char *method, const td_arg *args,
                          td_error *error);

/* Loads an ONNX file, and the external data beside it, as the model `name`. `args` may add
 * "max_batch", "precision", "replace", "evictable" and options. The reply's value describes the
 * model. */
TD_API td_reply *td_load(td_client *client, const char *name, const char *path, const td_arg *args,
                         td_error *error);

/* ---- Many requests in flight ---- */

/* Queues a request, with no system call, and returns its id. It leaves, together with the others in
 * the queue, when the client next waits or makes progress. It gets exactly one reply, even if the
 * connection breaks. */
TD_API uint32_t td_send(td_client *client, const char *method, const td_arg *args, void *context,
                        td_error *error);

/* Ends a reply, as td_release does, and queues its request once more with the same id and context.
 * That is quicker than td_send, since only the elements are read anew: each tensor must still be
 * where it was. It fails, and leaves the reply, if the request's shared memory was shared with an
 * earlier connection and `retry_shared` is not set. */
TD_API bool td_resend(td_client *client, td_reply *reply, td_error *error);

/* Sends and reads until any request has its reply. NULL if none is in flight, or after
 * `timeout_ms`; -1 is no limit. */
TD_API td_reply *td_receive(td_client *client, int timeout_ms);

/* Asks the daemon to end a request early. It still gets its reply, normally TD_CANCELLED. */
TD_API bool td_cancel(td_client *client, uint32_t id, td_error *error);

/* ---- Your own event loop ---- */

/* What to wait for. Sending and making progress change it. */
typedef struct td_watch {
    int descriptor;      /* -1 between connections */
    short events;        /* POLLIN, with POLLOUT while there is something to write */
    int timeout_ms;      /* until td_progress is due even without an event; -1 for never */
    unsigned generation; /* differs for each new socket, whose descriptor may be the same */
} td_watch;

TD_API td_watch td_watch_of(const td_client *client);

/* Never blocks. Reads on POLLIN, POLLHUP or POLLERR, writes on POLLOUT, and acts on timeouts. It
 * may leave input unread, so watch for levels, not edges. After td_send, pass POLLOUT unasked. */
TD_API void td_progress(td_client *client, short events);

/* The next reply that has already arrived, or NULL. It makes no system call. */
TD_API td_reply *td_take(td_client *client);

/* ---- Shared memory ---- */

/* Points `tensor->data` at zeroed room for its dtype and shape. On a Unix socket the daemon maps
 * that too, so the tensor, or any part of it, travels by reference, and the daemon can write a
 * result into it. Elsewhere it travels as any other. It touches each page and waits for the daemon,
 * so allocate once and reuse. */
TD_API bool td_alloc(td_client *client, td_tensor *tensor, td_error *error);

/* Gives back a tensor from td_alloc that no request in flight uses, and clears its `data`. */
TD_API void td_free(td_client *client, td_tensor *tensor);

/* Shares a memfd of the caller's, which is sealed with F_SEAL_SHRINK, and whose first `size` bytes
 * are mapped at `base` with MAP_SHARED. Tensors there then travel as those from td_alloc do. The
 * caller may close the descriptor at once, and unmap the memory after td_detach or td_close. */
TD_API bool td_attach(td_client *client, int memfd, void *base, size_t size, td_error *error);
TD_API void td_detach(td_client *client, void *base);

/* Whether the tensor would travel by reference now. */
TD_API bool td_is_shared(const td_client *client, const td_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
