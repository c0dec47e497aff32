/* The filesystem as a whole. */
#include "vfs/edit.h"

#include "base/clock.h"
#include "index/index.h"
#include "vfs/mark.h"

#include <limits.h>
#include <stdlib.h>

/* A second attempt at an open comes at once, unless its process is stopped. */
#define MARK_NS (30 * NS_PER_S)

#define BLOCK_SIZE 4096

int vfs_new(const struct vfs_config *config, struct vfs **out_vfs)
{
    *out_vfs = NULL;
    struct vfs *vfs = calloc(1, sizeof *vfs);
    if (!vfs)
        return error_no_memory();
    vfs->config = *config;
    pthread_mutex_init(&vfs->lock, NULL);
    pthread_cond_init(&vfs->released, NULL);

    /* A steady stream of commits must not starve a rename. */
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&vfs->names, &attributes);
    pthread_rwlockattr_destroy(&attributes);

    struct entry entry;
    int rc = provider_stat(config->provider, "", &entry);
    if (rc == 0)
        rc = node_new(vfs, NULL, "", NODE_ROOT, config->raw ? NPY_RAW : NPY_WIDE, &entry,
                      &vfs->root);
    if (rc < 0)
        vfs_free(vfs, false);
    else
        *out_vfs = vfs;
    return rc;
}

void vfs_free(struct vfs *vfs, bool closed)
{
    if (!vfs)
        return;
    if (!closed) {
        for (struct edit *edit = LIST_FIRST(&vfs->edits); edit; edit = LIST_NEXT(edit, link))
            edit->node->unlinked = true;
        for (struct handle *handle = LIST_FIRST(&vfs->handles); handle;
             handle = LIST_NEXT(handle, link))
            handle->node->unlinked = true;
    }
    marks_expire(vfs, INT64_MAX);
    while (!LIST_EMPTY(&vfs->handles))
        vfs_release(vfs, LIST_FIRST(&vfs->handles));
    edits_expire(vfs, true);
    while (!LIST_EMPTY(&vfs->listings))
        vfs_closedir(vfs, LIST_FIRST(&vfs->listings));

    nodes_deinit(vfs);
    pthread_rwlock_destroy(&vfs->names);
    pthread_cond_destroy(&vfs->released);
    pthread_mutex_destroy(&vfs->lock);
    free(vfs);
}

struct node *vfs_root(struct vfs *vfs)
{
    return vfs->root;
}

bool vfs_tidy(struct vfs *vfs)
{
    bool marked = marks_expire(vfs, clock_now(CLOCK_MONOTONIC) - MARK_NS);
    bool waiting = edits_expire(vfs, false);
    return marked || waiting;
}

int vfs_statfs(struct vfs *vfs, struct statvfs *out_status)
{
    edits_await(vfs, NULL, NULL);
    vfs_tidy(vfs);
    struct usage usage;
    int rc = provider_usage(vfs->config.provider, &usage);
    if (rc < 0)
        return refuse(vfs, vfs->root, NULL, rc);

    uint64_t blocks = (usage.capacity + BLOCK_SIZE - 1) / BLOCK_SIZE;
    uint64_t used = (usage.used + BLOCK_SIZE - 1) / BLOCK_SIZE;
    uint64_t free_files = usage.files < INDEX_MAX_TENSORS ? INDEX_MAX_TENSORS - usage.files : 0;
    *out_status = (struct statvfs){
        .f_bsize = BLOCK_SIZE,
        .f_frsize = BLOCK_SIZE,
        .f_blocks = blocks,
        .f_bfree = blocks > used ? blocks - used : 0,
        .f_bavail = usage.available / BLOCK_SIZE,
        .f_files = usage.files + free_files,
        .f_ffree = free_files,
        .f_namemax = NAME_MAX,
    };
    return 0;
}
