/* Work that cannot be cut into items and takes too long for the event loop, such as loading a
 * model. It runs on libuv's own threads, so it holds up neither the loop nor the thread pool. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <uv.h>

/* Most of them sleep. With so many, quick work does not wait behind slow work. */
#define BACKGROUND_THREADS 12

/* Enough for any kernel. */
#define THREAD_STACK_BYTES ((size_t)2 << 20)

/* Comes first, while the process has one thread. */
void background_init(void);

/* As uv_queue_work: `run` is called on another thread, and then `done` on the loop's. */
void background_start(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done);

/* As pthread_create, for a thread with a lasting job of its own. It takes no signals, and has a
 * stack of THREAD_STACK_BYTES. */
bool background_thread_start(pthread_t *thread, void *(*run)(void *), void *context);
