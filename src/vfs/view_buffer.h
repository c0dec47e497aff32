/* The bytes that are written to a view, kept in a nameless file until they are parsed. */
#ifndef VFS_VIEW_BUFFER_H
#define VFS_VIEW_BUFFER_H

#include "vfs/ranges.h"
#include "view/feed.h"

/* One thread at a time. */
struct view_buffer {
    int fd; /* -1 until view_buffer_open() */
    uint64_t size;
    struct ranges written;
    /* Some bytes came through a mapping, whose untouched pages are zeros and no gaps. */
    bool mapped;
};

int view_buffer_open(struct view_buffer *buffer, npyfs_provider *provider);
void view_buffer_deinit(struct view_buffer *buffer);

int view_buffer_write(struct view_buffer *buffer, uint64_t offset, const void *bytes, size_t size);
int view_buffer_resize(struct view_buffer *buffer, uint64_t size);

/* Adds all of a view at the end. */
int view_buffer_add_view(struct view_buffer *buffer, struct view *view);

/* feed_commit() of the bytes, of which there are some. -EINVAL if they have a gap. */
int view_buffer_commit(const struct view_buffer *buffer, struct feed *feed);

#endif
