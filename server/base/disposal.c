#include "server/base/disposal.h"

#include "server/base/background.h"
#include "server/base/units.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

/* Other threads can map nothing during a munmap, so a large mapping goes in pieces. */
#define PIECE_BYTES (4 * MIB)

/* A waiting descriptor still counts against the process's limit, so fewer of those may wait. */
enum { MAX_WAITING = 16384, MAX_WAITING_FOR_DESCRIPTOR = 256 };

typedef struct {
    enum { MAPPING, DESCRIPTOR, FREE_PAGES } kind;
    int descriptor;
    char *data;
    size_t bytes;
} resource;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t added = PTHREAD_COND_INITIALIZER;
static resource waiting[MAX_WAITING]; /* a stack */
static size_t waiting_count;
static bool has_thread, is_working;

static void give_back(resource unwanted) {
    if (unwanted.kind == DESCRIPTOR)
        close(unwanted.descriptor);
    if (unwanted.kind == FREE_PAGES)
        malloc_trim(0);
    for (size_t at = 0; at < unwanted.bytes; at += PIECE_BYTES)
        munmap(unwanted.data + at, MIN(PIECE_BYTES, unwanted.bytes - at));
}

static void *work(void *unused) {
    (void)unused;
    pthread_detach(pthread_self());
    pthread_mutex_lock(&lock);
    for (;;) {
        while (waiting_count == 0)
            pthread_cond_wait(&added, &lock);
        resource next = waiting[--waiting_count];
        is_working = true;
        pthread_mutex_unlock(&lock);
        give_back(next);
        pthread_mutex_lock(&lock);
        is_working = false;
    }
    return NULL;
}

static void dispose_of(resource unwanted, size_t max_waiting) {
    pthread_t thread;
    pthread_mutex_lock(&lock);
    has_thread = has_thread || background_thread_start(&thread, work, NULL);
    bool is_taken = has_thread && waiting_count < max_waiting;
    if (is_taken)
        waiting[waiting_count++] = unwanted;
    pthread_mutex_unlock(&lock);
    if (is_taken)
        pthread_cond_signal(&added);
    else
        give_back(unwanted);
}

void dispose_of_mapping(void *data, size_t bytes) {
    dispose_of((resource){MAPPING, .data = data, .bytes = bytes}, MAX_WAITING);
}

void dispose_of_descriptor(int descriptor) {
    if (descriptor >= 0)
        dispose_of((resource){DESCRIPTOR, .descriptor = descriptor}, MAX_WAITING_FOR_DESCRIPTOR);
}

void dispose_of_free_pages(void) {
    dispose_of((resource){FREE_PAGES}, MAX_WAITING);
}

bool disposal_is_busy(void) {
    pthread_mutex_lock(&lock);
    bool is_busy = is_working || waiting_count > 0;
    pthread_mutex_unlock(&lock);
    return is_busy;
}
