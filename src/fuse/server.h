/* Serves a vfs to the kernel. Nothing outside this folder sees libfuse. */
#ifndef FUSE_SERVER_H
#define FUSE_SERVER_H

#include "vfs/vfs.h"

struct server;

struct server_config {
    const char *source;  /* what the mount table shows */
    const char *options; /* for libfuse and the kernel, joined by commas; may be NULL */
    bool read_only;
    unsigned max_threads;
    /* Hand each request's successor to another thread, so that tests meet the races. */
    bool many_threads;
    /* Use the page cache throughout, as we must on a kernel that cannot map direct files. */
    bool no_direct;
    /* Hears what libfuse has to say while the mount is served. */
    void (*log)(const char *line);
};

/* -EINVAL if libfuse does not know one of these options, which may be NULL. */
int server_check_options(const char *options);

/* Holds back the signals that server_run() handles. Call it before any thread is started. */
void server_block_signals(void);

/* There can be one server in a process. */
int server_mount(const struct server_config *config, const char *mountpoint,
                 struct server **out_server);

/*
 * Serves until the mount is taken away, which gives 1, or until SIGTERM, SIGINT or SIGHUP, which
 * gives 0. SIGUSR1 tells the provider that memory is low.
 */
int server_run(struct server *server, struct vfs *vfs, npyfs_provider *provider);

/* Unmounts, if that is still to do. */
void server_free(struct server *server);

#endif
