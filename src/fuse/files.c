/* The callbacks for open files. Each decodes, calls the vfs and replies once. */
#include "fuse/loop.h"

#include <fcntl.h>

static void encode_opened(fuse_req_t request, const struct opened *opened,
                          struct fuse_file_info *file)
{
    const struct server *server = fuse_req_userdata(request);
    file->fh = (uintptr_t)opened->handle;
    file->direct_io = opened->caching == CACHE_NEVER ||
                      (opened->caching != CACHE_KEEP && server->direct_mappable);
    file->keep_cache = opened->caching == CACHE_KEEP || opened->caching == CACHE_AVOID;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
    file->noflush = !opened->writes;
#endif
}

/* Saves a read, and the getattr that follows one. If it fails, the kernel asks after all. */
static void preload(fuse_req_t request, fuse_ino_t id, const struct opened *opened)
{
    const struct server *server = fuse_req_userdata(request);
    struct fuse_bufvec whole = FUSE_BUFVEC_INIT(opened->size);
    whole.buf[0].mem = loop_scratch(opened->size);
    if (whole.buf[0].mem && vfs_preload(opened->handle, whole.buf[0].mem) == 0)
        fuse_lowlevel_notify_store(server->session, id, 0, &whole, 0);
}

/*
 * Makes the kernel ask for a node's status again. sendfile(2) and mmap(2) trust the size without
 * asking, so that is raised by storing a last byte, whose page is then dropped.
 *
 * At size 0, sendfile(2) would copy nothing and report success. So a view of unknown size gets 1,
 * which makes it ask for a page; on_read() refuses that, and its caller falls back to read(2).
 */
static void renew_status(fuse_req_t request, fuse_ino_t id, const struct opened *opened)
{
    const struct server *server = fuse_req_userdata(request);
    uint64_t size = opened->grew ? opened->size : 0;
    struct fuse_bufvec last = FUSE_BUFVEC_INIT(1);
    last.buf[0].mem = &(char){0};
    if (vfs_size_is_unknown(server->vfs, node_of(request, id)))
        size = 1;
    if (size > 0)
        fuse_lowlevel_notify_store(server->session, id, (off_t)size - 1, &last, 0);
    fuse_lowlevel_notify_inval_inode(server->session, id, 0, 0);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    struct vfs *vfs = vfs_of(request);
    struct caller caller = caller_of(request);
    struct opened opened;
    int rc = vfs_open(vfs, &caller, node_of(request, id), file->flags, &opened);
    if (rc < 0) {
        fuse_reply_err(request, -rc);
        return;
    }
    if (opened.status_changed)
        renew_status(request, id, &opened);
    if (opened.preload)
        preload(request, id, &opened);
    encode_opened(request, &opened, file);
    if (fuse_reply_open(request, file) < 0)
        vfs_release(vfs, opened.handle);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *leaf, mode_t mode,
                      struct fuse_file_info *file)
{
    struct vfs *vfs = vfs_of(request);
    struct caller caller = caller_of(request);
    struct node_info info;
    struct opened opened;
    int rc =
        vfs_create(vfs, &caller, node_of(request, parent), leaf, file->flags, mode, &info, &opened);
    if (rc < 0) {
        fuse_reply_err(request, -rc);
        return;
    }
    encode_opened(request, &opened, file);
    struct fuse_entry_param entry = entry_of(&info);
    if (fuse_reply_create(request, &entry, file) < 0) {
        vfs_release(vfs, opened.handle);
        vfs_forget(vfs, info.node, 1);
    }
}

static void deliver(void *request, const struct iovec *parts, int count)
{
    fuse_reply_iov(request, parts, count);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    /* Only a read that bypasses the page cache comes with an owner. */
    bool for_pages = file->lock_owner == 0;
    if (for_pages && vfs_size_is_unknown(vfs_of(request), node_of(request, id))) {
        fuse_reply_err(request, EINVAL);
        return;
    }
    if (for_pages)
        vfs_note_page_read(address_of(file->fh), size);
    struct scratch *scratch = loop_read_scratch();
    int rc = !scratch ? -ENOMEM
                      : vfs_read(vfs_of(request), address_of(file->fh), (uint64_t)offset, size,
                                 scratch, deliver, request);
    if (rc < 0)
        fuse_reply_err(request, -rc);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *file)
{
    (void)id;
    enum write_mode mode = file->writepage          ? WRITE_MAPPED
                           : file->flags & O_APPEND ? WRITE_APPEND
                                                    : WRITE_AT;
    struct caller caller = caller_of(request);
    vfs_note_writer(&caller, address_of(file->fh));
    int rc = vfs_write(vfs_of(request), address_of(file->fh), mode, (uint64_t)offset, bytes, size);
    if (rc < 0)
        fuse_reply_err(request, -rc);
    else
        fuse_reply_write(request, size);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t size,
                         struct fuse_file_info *file)
{
    (void)id;
    fuse_reply_err(request, -vfs_reserve(vfs_of(request), address_of(file->fh), mode,
                                         (uint64_t)offset + (uint64_t)size));
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    struct caller caller = caller_of(request);
    fuse_reply_err(request, -vfs_flush(vfs_of(request), &caller, address_of(file->fh)));
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    (void)id, (void)data_only;
    fuse_reply_err(request, -vfs_fsync(vfs_of(request), address_of(file->fh)));
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    vfs_announce_release(vfs_of(request), address_of(file->fh));
    loop_step_down();
    vfs_release(vfs_of(request), address_of(file->fh));
    fuse_reply_err(request, 0);
}

void ops_add_files(struct fuse_lowlevel_ops *ops)
{
    ops->open = on_open;
    ops->create = on_create;
    ops->read = on_read;
    ops->write = on_write;
    ops->fallocate = on_fallocate;
    ops->flush = on_flush;
    ops->fsync = on_fsync;
    ops->release = on_release;
}
