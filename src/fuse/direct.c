/*
 * Files that bypass the page cache refuse shared mappings, unless INIT agrees on a flag that came
 * with Linux 6.6. Where libfuse is too old to know that flag, we add it to the reply on its way
 * out.
 */
#include "fuse/session.h"

#include <linux/fuse.h>
#include <unistd.h>

#if defined(FUSE_CAP_DIRECT_IO_ALLOW_MMAP)

int direct_prepare(struct server *server)
{
    (void)server;
    return 0;
}

void direct_negotiate(struct server *server, struct fuse_conn_info *connection)
{
    if (server->config.no_direct || !(connection->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP))
        return;
    connection->want |= FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
    server->direct_mappable = true;
}

#else

void direct_negotiate(struct server *server, struct fuse_conn_info *connection)
{
    (void)server;
    (void)connection;
}

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 14) && defined(FUSE_INIT_EXT)

/* FUSE_DIRECT_IO_ALLOW_MMAP, as a bit of the second word of flags. */
#define ALLOW_MMAP_FLAG2 (1u << 4)

/* The thread that reads INIT also answers it. */
static _Thread_local bool answering_init;

static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    struct server *server = context;
    const struct fuse_in_header *header = buffer;
    const struct fuse_init_in *init = (const void *)(header + 1);
    ssize_t length = read(fd, buffer, size);
    if (length >= (ssize_t)(sizeof *header + sizeof *init) && header->opcode == FUSE_INIT) {
        answering_init = init->flags & FUSE_INIT_EXT && init->flags2 & ALLOW_MMAP_FLAG2;
        server->direct_mappable = answering_init;
    }
    return length;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
    (void)context;
    if (answering_init && count == 2 && parts[1].iov_len >= sizeof(struct fuse_init_out)) {
        struct fuse_init_out *init = parts[1].iov_base;
        init->flags |= FUSE_INIT_EXT;
        init->flags2 |= ALLOW_MMAP_FLAG2;
    }
    answering_init = false;
    return writev(fd, parts, count);
}

int direct_prepare(struct server *server)
{
    static const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};
    if (server->config.no_direct)
        return 0;
    int rc = fuse_session_custom_io(server->session, &io, fuse_session_fd(server->session));
    return rc < 0 ? error_no_memory() : 0;
}

#else

int direct_prepare(struct server *server)
{
    (void)server;
    return 0;
}

#endif
#endif
