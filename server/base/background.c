#include "server/base/background.h"

#include <signal.h>

/* The first call creates the threads, which inherit this mask. Signals are the loop thread's. */
void background_start(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &usual);
    uv_queue_work(loop, work, run, done);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
}
