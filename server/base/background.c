#include "server/base/background.h"

#include <signal.h>
#include <stdlib.h>

#define TEXT(number) #number
#define TEXT_OF(macro) TEXT(macro)

/* A new thread inherits its creator's mask, and signals are the loop thread's. Returns the old
 * mask. */
static sigset_t block_signals(void) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &usual);
    return usual;
}

void background_init(void) {
    setenv("UV_THREADPOOL_SIZE", TEXT_OF(BACKGROUND_THREADS), 1);
}

/* The first call creates libuv's threads. */
void background_start(uv_loop_t *loop, uv_work_t *work, uv_work_cb run, uv_after_work_cb done) {
    sigset_t usual = block_signals();
    uv_queue_work(loop, work, run, done);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

bool background_thread_start(pthread_t *thread, void *(*run)(void *), void *context) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    sigset_t usual = block_signals();
    bool started = pthread_create(thread, &attributes, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}
