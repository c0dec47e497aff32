/* A handle's connections to the catalog. A thread has one at a time, and only within one call. */
#ifndef ARENA_CONNECTIONS_H
#define ARENA_CONNECTIONS_H

#include "arena/image.h"

#include <pthread.h>

struct connections {
    const char *path;
    /* The catalog, as O_PATH: closing any other kind would drop this process's locks on it. */
    int file;
    enum durability durability;
    int timeout_ms;
    struct seal *seal;
    /* Unless NULL, the connections are to this, and the members above do not matter. */
    const struct image *image;
    struct connections *next; /* among the pools of one handle; see fork.h */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    struct catalog *idle;
    size_t busy;
    bool paused;
};

/* The caller sets the members up to `image`, and keeps what they name alive. */
void connections_init(struct connections *pool);
void connections_deinit(struct connections *pool);

int connections_take(struct connections *pool, struct catalog **out_catalog);

/* Takes a connection and begins a transaction, in which all reads see one commit. */
int connections_read(struct connections *pool, struct catalog **out_catalog);

/* Rolls back whatever is open. */
void connections_give(struct connections *pool, struct catalog *catalog);

/* Makes an image of the last commit. */
int connections_copy(struct connections *pool, struct image *out_image);

/* Closes the connections of a pool that nobody is using, so that its image may change. */
void connections_forget(struct connections *pool);

/* Frees the caches of the connections that are idle. */
void connections_shrink(struct connections *pool);

/* The first waits until no connection is in use. */
void connections_before_fork(struct connections *pool);
void connections_after_fork(struct connections *pool, bool child);

#endif
