/* Getting bytes into the heap quickly, with more threads where that pays. */
#ifndef ARENA_COPY_H
#define ARENA_COPY_H

#include "tensor/tensor.h"

#include <pthread.h>

struct copy {
    npyfs_tensor *source;
    void *target; /* aligned to 64 bytes */
    bool fresh;   /* the target's pages have never been touched */
};

int copy_all(const struct copy *copies, size_t count);

/* Maps fresh pages in the background, ahead of whoever fills them. Starts as {0}. */
struct prefault {
    char *data;
    uint64_t size;
    pthread_t thread;
    unsigned generation;
    bool running;
    atomic_bool stop;
};

/* A few are mapped at once. It is only an aid: with no thread to be had, nothing happens. */
void prefault_start(struct prefault *prefault, void *data, uint64_t size);
void prefault_stop(struct prefault *prefault);

#endif
