#include "arena/connections.h"

#include <sys/stat.h>

#define MAX_CONNECTIONS 8

/*
 * Connections from before a fork. SQLite believes that it holds their locks, and would share that
 * belief with any new connection to the same file, so all are closed before the next one opens.
 * That cannot be done in the fork handler, where a lost thread may hold one of SQLite's mutexes.
 * The mutex is only taken on behalf of a busy pool, so it is free at every fork.
 */
static pthread_mutex_t inherited_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct catalog *inherited;

static struct catalog *pop(struct catalog **list)
{
    struct catalog *catalog = *list;
    *list = catalog->next;
    return catalog;
}

static void push(struct catalog **list, struct catalog *catalog)
{
    catalog->next = *list;
    *list = catalog;
}

void connections_init(struct connections *pool)
{
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->changed, NULL);
}

void connections_deinit(struct connections *pool)
{
    connections_forget(pool);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
}

static int add_connection(const struct connections *pool, struct catalog **out_catalog)
{
    pthread_mutex_lock(&inherited_mutex);
    while (inherited)
        catalog_close(pop(&inherited));
    pthread_mutex_unlock(&inherited_mutex);

    if (pool->image)
        return catalog_connect_image(pool->image, out_catalog);

    /* SQLite opens by name, and the name may have passed to another arena. */
    struct stat ours, named;
    if (fstat(pool->file, &ours) < 0)
        return error_from_errno("cannot examine %s", pool->path);
    if (stat(pool->path, &named) < 0 || named.st_ino != ours.st_ino || named.st_dev != ours.st_dev)
        return error_set(EIO, "%s was removed, moved or closed to this user while it was open",
                         pool->path);
    return catalog_connect(pool->path, pool->durability, pool->timeout_ms, pool->seal, out_catalog);
}

int connections_take(struct connections *pool, struct catalog **out_catalog)
{
    *out_catalog = NULL;
    int rc = 0;
    pthread_mutex_lock(&pool->mutex);
    while (!*out_catalog) {
        if (!pool->paused && pool->idle) {
            *out_catalog = pop(&pool->idle);
            pool->busy++;
        } else if (!pool->paused && rc == 0 && pool->busy < MAX_CONNECTIONS) {
            pool->busy++;
            pthread_mutex_unlock(&pool->mutex);
            rc = add_connection(pool, out_catalog);
            if (rc == 0)
                return 0;
            pthread_mutex_lock(&pool->mutex);
            pool->busy--;
            pthread_cond_broadcast(&pool->changed);
        } else if (pool->paused || pool->busy > 0) {
            /* Also where no more can be opened: the ones that exist will do. */
            pthread_cond_wait(&pool->changed, &pool->mutex);
        } else {
            break;
        }
    }
    pthread_mutex_unlock(&pool->mutex);
    return *out_catalog ? 0 : error_negate(-rc);
}

int connections_read(struct connections *pool, struct catalog **out_catalog)
{
    int rc = connections_take(pool, out_catalog);
    if (rc < 0)
        return rc;
    rc = sql_run(*out_catalog, "BEGIN", NO_ARGS);
    if (rc < 0)
        connections_give(pool, *out_catalog);
    return rc;
}

void connections_give(struct connections *pool, struct catalog *catalog)
{
    catalog_rollback(catalog);
    bool unfit = catalog->unfit || !sqlite3_get_autocommit(catalog->db);
    if (unfit)
        catalog_close(catalog);
    pthread_mutex_lock(&pool->mutex);
    if (!unfit)
        push(&pool->idle, catalog);
    pool->busy--;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
}

int connections_copy(struct connections *pool, struct image *out_image)
{
    struct catalog *catalog;
    int rc = connections_read(pool, &catalog);
    if (rc < 0)
        return rc;
    /* This begins the transaction, and gives the true reason if that fails. */
    rc = sql_run(catalog, "PRAGMA schema_version", NO_ARGS);
    if (rc == 0)
        rc = image_copy(catalog, out_image);
    if (rc == 0 && pool->image)
        out_image->damaged_pages = pool->image->damaged_pages;
    connections_give(pool, catalog);
    return rc;
}

void connections_forget(struct connections *pool)
{
    pthread_mutex_lock(&pool->mutex);
    while (pool->idle)
        catalog_close(pop(&pool->idle));
    pthread_mutex_unlock(&pool->mutex);
}

void connections_shrink(struct connections *pool)
{
    pthread_mutex_lock(&pool->mutex);
    for (struct catalog *catalog = pool->idle; catalog; catalog = catalog->next)
        sqlite3_db_release_memory(catalog->db);
    pthread_mutex_unlock(&pool->mutex);
}

void connections_before_fork(struct connections *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->paused = true;
    while (pool->busy > 0)
        pthread_cond_wait(&pool->changed, &pool->mutex);
}

void connections_after_fork(struct connections *pool, bool child)
{
    pool->paused = false;
    if (child) {
        while (pool->idle)
            push(&inherited, pop(&pool->idle));
        pthread_cond_init(&pool->changed, NULL); /* its waiters stayed in the parent */
    }
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
}
