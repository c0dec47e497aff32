/* What the parts of the server share. */
#ifndef FUSE_SESSION_H
#define FUSE_SESSION_H

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

#include "fuse/server.h"

struct server {
    struct server_config config;
    struct fuse_session *session;
    struct vfs *vfs;
    /* Whether a file that bypasses the page cache can still be mapped. Settled by INIT. */
    atomic_bool direct_mappable;
};

/* Each fills in its share of the callbacks. */
void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_files(struct fuse_lowlevel_ops *ops);

/* Call it after the mount, and the next from the INIT callback. */
int direct_prepare(struct server *server);
void direct_negotiate(struct server *server, struct fuse_conn_info *connection);

static inline struct vfs *vfs_of(fuse_req_t request)
{
    return ((struct server *)fuse_req_userdata(request))->vfs;
}

static inline struct caller caller_of(fuse_req_t request)
{
    const struct fuse_ctx *context = fuse_req_ctx(request);
    return (struct caller){.thread = context->pid, .uid = context->uid, .gid = context->gid};
}

/* The kernel's ids for nodes and open files are our addresses. */
static inline void *address_of(uint64_t id)
{
    return (void *)(uintptr_t)id; /* NOLINT(performance-no-int-to-ptr) */
}

static inline struct node *node_of(fuse_req_t request, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? vfs_root(vfs_of(request)) : address_of(id);
}

static inline struct fuse_entry_param entry_of(const struct node_info *info)
{
    return (struct fuse_entry_param){.ino = (uintptr_t)info->node,
                                     .attr = info->status,
                                     .attr_timeout = info->status_seconds,
                                     .entry_timeout = info->name_seconds};
}

#endif
