/* The callbacks for names, attributes and folders. Each decodes, calls the vfs and replies once. */
#include "fuse/loop.h"

#include "base/clock.h"

#include <fcntl.h>

static void reply_entry(fuse_req_t request, int rc, const struct node_info *info)
{
    if (rc < 0) {
        fuse_reply_err(request, -rc);
        return;
    }
    struct vfs *vfs = vfs_of(request);
    struct fuse_entry_param entry = entry_of(info);
    if (fuse_reply_entry(request, &entry) < 0)
        vfs_forget(vfs, info->node, 1);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *leaf)
{
    struct caller caller = caller_of(request);
    struct node_info info;
    reply_entry(request,
                vfs_lookup(vfs_of(request), &caller, node_of(request, parent), leaf, &info), &info);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
    vfs_forget(vfs_of(request), node_of(request, id), count);
    fuse_reply_none(request);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *leaf, mode_t mode)
{
    struct caller caller = caller_of(request);
    struct node_info info;
    reply_entry(request,
                vfs_mkdir(vfs_of(request), &caller, node_of(request, parent), leaf, mode, &info),
                &info);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *leaf, mode_t mode,
                     dev_t device)
{
    (void)device;
    struct vfs *vfs = vfs_of(request);
    struct node *folder = node_of(request, parent);
    struct caller caller = caller_of(request);
    struct node_info info;
    struct opened opened;
    int rc = S_ISREG(mode)
                 ? vfs_create(vfs, &caller, folder, leaf, O_WRONLY | O_EXCL, mode, &info, &opened)
                 : -EPERM;
    if (rc == 0)
        vfs_release(vfs, opened.handle);
    reply_entry(request, rc, &info);
}

/* EPERM is how link(2) and symlink(2) say that a filesystem has no links. */
static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *leaf)
{
    (void)id, (void)parent, (void)leaf;
    fuse_reply_err(request, EPERM);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *leaf)
{
    (void)target, (void)parent, (void)leaf;
    fuse_reply_err(request, EPERM);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *leaf)
{
    fuse_reply_err(request, -vfs_rmdir(vfs_of(request), node_of(request, parent), leaf));
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *leaf)
{
    struct caller caller = caller_of(request);
    fuse_reply_err(request, -vfs_unlink(vfs_of(request), &caller, node_of(request, parent), leaf));
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *leaf,
                      fuse_ino_t new_parent, const char *new_leaf, unsigned flags)
{
    struct caller caller = caller_of(request);
    fuse_reply_err(request, -vfs_rename(vfs_of(request), &caller, node_of(request, parent), leaf,
                                        node_of(request, new_parent), new_leaf, flags));
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    /*
     * The kernel must keep the size that renew_status() gave a view. After an invalidation it
     * passes our 0 on to fstat(2), but finds it too old to keep. A seek to the end comes with a
     * file, and has to get the 0: only then does tail(1) read from the start.
     */
    const struct server *server = fuse_req_userdata(request);
    if (!file && vfs_size_is_unknown(server->vfs, node_of(request, id)))
        fuse_lowlevel_notify_inval_inode(server->session, id, -1, 0);
    struct node_info info;
    vfs_getattr(vfs_of(request), node_of(request, id), &info);
    fuse_reply_attr(request, &info.status, info.status_seconds);
}

static unsigned decode_attributes(const struct stat *status, int which, struct attributes *out)
{
    int64_t now = clock_now(CLOCK_REALTIME);
    *out = (struct attributes){
        .mode = status->st_mode & 07777,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .atime_ns = which & FUSE_SET_ATTR_ATIME_NOW ? now : clock_from_timespec(status->st_atim),
        .mtime_ns = which & FUSE_SET_ATTR_MTIME_NOW ? now : clock_from_timespec(status->st_mtim),
    };
    /* The time that comes with a truncation is left to its commit. */
    bool sets_mtime = which & FUSE_SET_ATTR_MTIME && !(which & FUSE_SET_ATTR_SIZE);
    return (which & FUSE_SET_ATTR_MODE ? SET_MODE : 0) | (which & FUSE_SET_ATTR_UID ? SET_UID : 0) |
           (which & FUSE_SET_ATTR_GID ? SET_GID : 0) |
           (which & FUSE_SET_ATTR_ATIME ? SET_ATIME : 0) | (sets_mtime ? SET_MTIME : 0);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *status, int which,
                       struct fuse_file_info *file)
{
    struct vfs *vfs = vfs_of(request);
    struct node *node = node_of(request, id);
    struct caller caller = caller_of(request);
    struct attributes values;
    unsigned set = decode_attributes(status, which, &values);
    int rc = 0;
    if (which & FUSE_SET_ATTR_SIZE)
        rc = vfs_truncate(vfs, &caller, node, file ? address_of(file->fh) : NULL,
                          (uint64_t)status->st_size);
    if (rc == 0)
        rc = vfs_setattr(vfs, node, set, &values);
    if (rc < 0)
        fuse_reply_err(request, -rc);
    else
        on_getattr(request, id, file);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    (void)id;
    struct statvfs status;
    int rc = vfs_statfs(vfs_of(request), &status);
    if (rc < 0)
        fuse_reply_err(request, -rc);
    else
        fuse_reply_statfs(request, &status);
}

static void reply_xattr(fuse_req_t request, int rc, struct text *value, size_t room)
{
    if (rc < 0)
        fuse_reply_err(request, -rc);
    else if (room == 0)
        fuse_reply_xattr(request, value->size);
    else if (room < value->size)
        fuse_reply_err(request, ERANGE);
    else
        fuse_reply_buf(request, value->data, value->size);
    text_deinit(value);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
    struct text value = {0};
    reply_xattr(request, vfs_getxattr(vfs_of(request), node_of(request, id), name, &value), &value,
                room);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room)
{
    struct text names = {0};
    reply_xattr(request, vfs_listxattr(vfs_of(request), node_of(request, id), &names), &names,
                room);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    (void)id;
    fuse_reply_err(request, -vfs_changexattr(name));
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    (void)value, (void)size, (void)flags;
    on_removexattr(request, id, name);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    struct listing *listing;
    int rc = vfs_opendir(vfs_of(request), &listing);
    if (rc < 0) {
        fuse_reply_err(request, -rc);
        return;
    }
    struct vfs *vfs = vfs_of(request);
    file->fh = (uintptr_t)listing;
    if (fuse_reply_open(request, file) < 0)
        vfs_closedir(vfs, listing);
}

struct folder_reply {
    fuse_req_t request;
    bool plus;
    char *bytes;
    size_t size;
    size_t room;
};

static bool add_entry(void *context, const char *leaf, const struct node_info *info, uint64_t next)
{
    struct folder_reply *reply = context;
    char *at = reply->bytes + reply->size;
    size_t left = reply->room - reply->size;
    struct fuse_entry_param entry = entry_of(info);
    size_t size = reply->plus
                      ? fuse_add_direntry_plus(reply->request, at, left, leaf, &entry, (off_t)next)
                      : fuse_add_direntry(reply->request, at, left, leaf, &entry.attr, (off_t)next);
    if (size <= left)
        reply->size += size;
    return size <= left;
}

static void read_folder(fuse_req_t request, fuse_ino_t id, size_t room, off_t position,
                        struct fuse_file_info *file, bool plus)
{
    struct caller caller = caller_of(request);
    struct folder_reply reply = {request, plus, loop_scratch(room), 0, room};
    int rc = !reply.bytes
                 ? -ENOMEM
                 : vfs_readdir(vfs_of(request), &caller, node_of(request, id), address_of(file->fh),
                               (uint64_t)position, plus, add_entry, &reply);
    if (rc < 0)
        fuse_reply_err(request, -rc);
    else
        fuse_reply_buf(request, reply.bytes, reply.size);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t room, off_t position,
                       struct fuse_file_info *file)
{
    read_folder(request, id, room, position, file, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t room, off_t position,
                           struct fuse_file_info *file)
{
    read_folder(request, id, room, position, file, true);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    vfs_closedir(vfs_of(request), address_of(file->fh));
    fuse_reply_err(request, 0);
}

void ops_add_names(struct fuse_lowlevel_ops *ops)
{
    ops->lookup = on_lookup;
    ops->forget = on_forget;
    ops->mkdir = on_mkdir;
    ops->mknod = on_mknod;
    ops->link = on_link;
    ops->symlink = on_symlink;
    ops->rmdir = on_rmdir;
    ops->unlink = on_unlink;
    ops->rename = on_rename;
    ops->getattr = on_getattr;
    ops->setattr = on_setattr;
    ops->statfs = on_statfs;
    ops->getxattr = on_getxattr;
    ops->listxattr = on_listxattr;
    ops->setxattr = on_setxattr;
    ops->removexattr = on_removexattr;
    ops->opendir = on_opendir;
    ops->readdir = on_readdir;
    ops->readdirplus = on_readdirplus;
    ops->releasedir = on_releasedir;
}
