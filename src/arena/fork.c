#include "arena/fork.h"

#include "arena/handle.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int install_error;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the list */
static npyfs_arena *arenas;
static unsigned generation; /* changes only in a child, while that has one thread */

static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
    for (npyfs_arena *arena = arenas; arena; arena = arena->next) {
        for (struct connections *pool = &arena->pool; pool; pool = pool->next)
            connections_before_fork(pool);
        leases_before_fork(&arena->leases);
    }
}

static void after_fork(bool child)
{
    int saved = errno;
    if (child)
        generation++;
    for (npyfs_arena *arena = arenas; arena; arena = arena->next) {
        leases_after_fork(&arena->leases, child);
        for (struct connections *pool = &arena->pool; pool; pool = pool->next)
            connections_after_fork(pool, child);
        for (size_t i = 0; child && i < GATE_COUNT; i++)
            gate_reset(&arena->gates[i]);
    }
    pthread_mutex_unlock(&mutex);
    errno = saved;
}

static void in_parent(void)
{
    after_fork(false);
}

static void in_child(void)
{
    after_fork(true);
}

static void install(void)
{
    install_error = pthread_atfork(before_fork, in_parent, in_child);
}

void fork_exclude(void)
{
    pthread_once(&once, install);
    pthread_mutex_lock(&mutex);
}

void fork_allow(void)
{
    pthread_mutex_unlock(&mutex);
}

int fork_watch(npyfs_arena *arena)
{
    if (install_error)
        return error_no_memory();
    arena->next = arenas;
    arenas = arena;
    return 0;
}

void fork_unwatch(npyfs_arena *arena)
{
    npyfs_arena **link = &arenas;
    while (*link && *link != arena)
        link = &(*link)->next;
    if (*link)
        *link = arena->next;
}

npyfs_arena *fork_watched(void)
{
    return arenas;
}

void fork_open_pool(npyfs_arena *arena, struct connections *pool, const struct image *image)
{
    *pool = (struct connections){.image = image};
    connections_init(pool);
    fork_exclude();
    pool->next = arena->pool.next;
    arena->pool.next = pool;
    fork_allow();
}

void fork_close_pool(npyfs_arena *arena, struct connections *pool)
{
    fork_exclude();
    struct connections **link = &arena->pool.next;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    connections_deinit(pool);
    fork_allow();
}

unsigned fork_generation(void)
{
    return generation;
}
