#include "offer/server.h"

#include "offer/offers.h"
#include "provider/lock.h"
#include "provider/name.h"

#include <stdlib.h>

struct server {
    /* One for the owner, and one for the job, which a reader may keep a moment longer. */
    struct refs refs;
    npyfs_provider *offers;
    struct lock lock; /* Guards the rest. */
    struct job *job;  /* NULL before the first safe point */
    /* The tensors themselves. One that was withdrawn leaves an item without a tensor. */
    struct manifest *held;
    /* Whether a name or a layout has changed since the job's list was made. */
    bool changed;
};

int server_new(npyfs_provider *offers, struct server **out_server)
{
    *out_server = NULL;
    struct server *server = calloc(1, sizeof *server);
    int rc = server ? manifest_new(&server->held) : error_no_memory();
    if (rc < 0) {
        free(server);
        return rc;
    }
    refs_init(&server->refs);
    server->offers = offers;
    *out_server = server;
    return 0;
}

static void server_release(void *context)
{
    struct server *server = context;
    if (refs_drop(&server->refs))
        free(server);
}

void server_close(struct server *server)
{
    if (!server)
        return;
    lock_take(&server->lock);
    struct job *job = server->job;
    struct manifest *held = server->held;
    server->job = NULL;
    server->held = NULL;
    lock_drop(&server->lock);
    if (job)
        job_end(job);
    job_release(job);
    manifest_release(held);
    server_release(server);
}

static int find_locked(const struct server *server, const char *name, struct item **out_item)
{
    struct text path = {0};
    int rc = name ? name_to_path(name, &path)
                  : error_set(EINVAL, "found NULL, expected a tensor's name");
    *out_item = rc < 0 ? NULL : manifest_find(server->held, &server->held->offered, path.data);
    text_deinit(&path);
    return rc < 0 ? rc : 0;
}

/* Puts `tensor`, which may be NULL, in an item. Returns the one that was there. */
static npyfs_tensor *exchange_locked(struct server *server, struct item *item, npyfs_tensor *tensor)
{
    npyfs_tensor *old = item->tensor;
    item->tensor = tensor ? npyfs_tensor_retain(tensor) : NULL;
    server->changed |= !old || !tensor || !layout_equal(&old->layout, &tensor->layout);
    return old;
}

int server_offer(struct server *server, const char *name, npyfs_tensor *tensor)
{
    struct item *item;
    npyfs_tensor *old = NULL;
    lock_take(&server->lock);
    int rc = find_locked(server, name, &item);
    if (item)
        old = exchange_locked(server, item, tensor);
    else if (rc == 0 && (rc = manifest_add(server->held, name, 0, tensor)) == 0)
        server->changed = true;
    lock_drop(&server->lock);
    npyfs_tensor_release(old);
    return rc;
}

int server_withdraw(struct server *server, const char *name)
{
    struct item *item;
    lock_take(&server->lock);
    int rc = find_locked(server, name, &item);
    npyfs_tensor *old = item && item->tensor ? exchange_locked(server, item, NULL) : NULL;
    lock_drop(&server->lock);
    if (rc == 0 && !old)
        return error_set(ENOENT, "the tensor %s is not offered", name);
    npyfs_tensor_release(old);
    return rc;
}

/* Lists outlines of the tensors, and forgets the names that were withdrawn. */
static int list_locked(struct server *server)
{
    struct manifest *held = NULL, *list = NULL;
    int rc = manifest_new(&held);
    if (rc == 0)
        rc = manifest_new(&list);
    for (size_t i = 0; rc == 0 && i < server->held->count; i++) {
        const struct item *item = &server->held->items[i];
        if (item->tensor && (rc = manifest_add(held, item->name, 0, item->tensor)) == 0)
            rc = manifest_add_outline(list, item->name, 0, &item->tensor->layout);
    }
    if (rc == 0)
        rc = job_list(server->job, list);
    manifest_release(list);
    manifest_release(rc == 0 ? server->held : held);
    if (rc == 0) {
        server->held = held;
        server->changed = false;
    }
    return rc;
}

static int answer_locked(struct server *server, uint64_t request)
{
    struct answer *answer;
    int rc = answer_begin(server->job, request, &answer);
    if (!answer)
        return rc;
    for (const char *name; rc == 0 && (name = answer_next(answer));) {
        struct item *item;
        rc = find_locked(server, name, &item);
        if (item && item->tensor)
            answer_give(answer, item->tensor);
        else
            answer_refuse(answer, ENOENT, "it was withdrawn");
    }
    answer_end(answer, rc == 0);
    return rc;
}

static int answer_now(void *context, uint64_t request)
{
    struct server *server = context;
    lock_take(&server->lock);
    int rc = server->job && server->changed ? list_locked(server) : 0;
    if (rc == 0 && server->job)
        rc = answer_locked(server, request);
    lock_drop(&server->lock);
    return rc;
}

/* A forked child that comes to a safe point becomes a job of its own. */
static int start_locked(struct server *server)
{
    job_release(server->job);
    server->changed = true;
    const struct job_hooks hooks = {answer_now, server_release, server};
    int rc = offers_start_job(server->offers, &hooks, &server->job);
    if (rc == 0)
        refs_take(&server->refs);
    return rc;
}

static int serve_locked(struct server *server)
{
    int rc = server->job && job_is_running(server->job) ? 0 : start_locked(server);
    if (rc < 0)
        return rc;
    if (server->changed && (rc = list_locked(server)) < 0)
        return rc;
    if (!job_step(server->job))
        return 0;
    struct numbers requests;
    rc = job_find_requests(server->job, &requests);
    for (size_t i = 0; rc == 0 && i < requests.count; i++)
        rc = answer_locked(server, requests.values[i]);
    free(requests.values);
    return rc;
}

int server_serve(struct server *server)
{
    lock_take(&server->lock);
    int rc = serve_locked(server);
    lock_drop(&server->lock);
    return rc;
}
