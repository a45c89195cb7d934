/* Work that cannot be cut into items and takes too long for the event loop, such as loading a
 * model. It runs on libuv's own threads, so it holds up neither the loop nor the thread pool. */
#pragma once

#include <uv.h>

/* As uv_queue_work: `run` is called on another thread, and then `done` on the loop's. */
void background_start(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done);
