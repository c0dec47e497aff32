#include "fuse/loop.h"

#include "base/clock.h"
#include "base/util.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define TIDY_MS 1000

/* libfuse's log function takes no context. Until we serve, what it says explains a failure. */
static void (*serving_log)(const char *line);

__attribute__((format(printf, 2, 0))) static void on_log(enum fuse_log_level level,
                                                         const char *format, va_list args)
{
    if (level == FUSE_LOG_DEBUG) {
        vfprintf(stderr, format, args);
        return;
    }
    char line[ERROR_MESSAGE_MAX];
    vsnprintf(line, sizeof line, format, args);
    line[strcspn(line, "\n")] = '\0';
    if (serving_log)
        serving_log(line);
    else
        error_record("%s", line + (strncmp(line, "fuse: ", 6) == 0 ? 6 : 0));
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    struct server *server = context;
    direct_negotiate(server, connection);
    /*
     * Splicing costs more than it saves, and we look at each request in memory. Direct reads and
     * writes are to come in order. The kernel is to clear set-user-ID bits.
     */
    connection->want &= ~(unsigned)(FUSE_CAP_SPLICE_READ | FUSE_CAP_SPLICE_WRITE |
                                    FUSE_CAP_ASYNC_DIO | FUSE_CAP_HANDLE_KILLPRIV);
    /* A new mtime must empty the page cache only if shared tensors cannot bypass that cache. */
    if (server->direct_mappable)
        connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    /* A release that queued behind read-ahead would be overtaken by later requests. */
    connection->max_background = 1024;
    connection->congestion_threshold = 768;
}

static int build_args(const struct server_config *config, struct fuse_args *args)
{
    struct text source = {0};
    text_add_format(&source, "fsname=%s", config->source);
    char *options = NULL;
    bool built = !source.failed && fuse_opt_add_opt_escaped(&options, source.data) == 0 &&
                 fuse_opt_add_opt(&options, "subtype=npyfs,default_permissions") == 0 &&
                 (!config->read_only || fuse_opt_add_opt(&options, "ro") == 0) &&
                 (!config->options || fuse_opt_add_opt(&options, config->options) == 0) &&
                 fuse_opt_add_arg(args, "npyfs") == 0 && fuse_opt_add_arg(args, "-o") == 0 &&
                 fuse_opt_add_arg(args, options) == 0;
    free(options);
    text_deinit(&source);
    return built ? 0 : error_no_memory();
}

static int server_new(const struct server_config *config, struct server **out_server)
{
    *out_server = NULL;
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return error_no_memory();
    server->config = *config;
    fuse_set_log_func(on_log);

    struct fuse_lowlevel_ops ops = {.init = on_init};
    ops_add_names(&ops);
    ops_add_files(&ops);
    struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
    int rc = build_args(config, &args);
    if (rc == 0) {
        error_record("libfuse refused the options");
        server->session = fuse_session_new(&args, &ops, sizeof ops, server);
        rc = server->session ? 0 : -EINVAL;
    }
    fuse_opt_free_args(&args);
    if (rc < 0)
        free(server);
    else
        *out_server = server;
    return rc;
}

int server_check_options(const char *options)
{
    struct server *server = NULL;
    struct server_config config = {.source = "none", .options = options};
    int rc = options ? server_new(&config, &server) : 0;
    server_free(server);
    return rc;
}

/* Checks /dev/fuse first, since libfuse's own message gives no advice. */
static int check_device(void)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return close(fd);
    if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
        return error_set(ENODEV,
                         "there is no /dev/fuse: run 'modprobe fuse', or give the container "
                         "'--device /dev/fuse'; 'npyfs ls', 'show' and 'export' need no mount");
    int rc = error_from_errno("cannot open /dev/fuse");
    return error_set(-rc, "%s; it needs mode 0666, which the package fuse3 gives it",
                     npyfs_last_error());
}

static int attach(struct server *server, const char *mountpoint)
{
    error_record("fusermount3 refused; it comes with the package fuse3, and a container needs "
                 "'--cap-add SYS_ADMIN --security-opt apparmor=unconfined'");
    const char *options = server->config.options;
    if (geteuid() != 0 && options &&
        (strstr(options, "allow_other") || strstr(options, "allow_root")))
        error_record("fusermount3 refused; to let other users in, /etc/fuse.conf needs the line "
                     "'user_allow_other'");
    if (fuse_session_mount(server->session, mountpoint) != 0)
        return error_prefix(-EPERM, "cannot mount on %s", mountpoint);
    return direct_prepare(server);
}

int server_mount(const struct server_config *config, const char *mountpoint,
                 struct server **out_server)
{
    struct server *server = NULL;
    int rc = check_device();
    if (rc == 0)
        rc = server_new(config, &server);
    if (rc == 0)
        rc = attach(server, mountpoint);
    if (rc < 0)
        server_free(server);
    *out_server = rc < 0 ? NULL : server;
    return rc;
}

static sigset_t handled_signals(void)
{
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(handled); i++) {
        /* Under nohup, a hangup is meant to be ignored. */
        struct sigaction action;
        sigaction(handled[i], NULL, &action);
        if (handled[i] != SIGHUP || action.sa_handler != SIG_IGN)
            sigaddset(&signals, handled[i]);
    }
    return signals;
}

void server_block_signals(void)
{
    sigset_t signals = handled_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

/* Returns whether to go on. */
static bool handle_signal(struct server *server, int signals, npyfs_provider *provider)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) != sizeof info)
        return true;
    if (info.ssi_signo == SIGUSR1 && npyfs_provider_notify(provider, NPYFS_EVENT_LOW_MEMORY) < 0)
        server->config.log(npyfs_last_error());
    return info.ssi_signo == SIGUSR1;
}

/* An idle mount with nothing to tidy sleeps here for good. */
static void watch(struct server *server, struct loop *loop, int signals, npyfs_provider *provider)
{
    struct pollfd events[] = {{signals, POLLIN, 0}, {loop_alarm(loop), POLLIN, 0}};
    int64_t tidied_ns = 0;
    for (enum loop_state state; (state = loop_watch(loop)) != LOOP_ENDED;) {
        int timeout_ms = state == LOOP_BUSY ? LOOP_WATCH_MS : -1;
        int64_t now = clock_now(CLOCK_MONOTONIC);
        if (state == LOOP_IDLE || now - tidied_ns > TIDY_MS * NS_PER_MS) {
            tidied_ns = now;
            if (vfs_tidy(server->vfs) && state == LOOP_IDLE)
                timeout_ms = TIDY_MS;
        }
        if (poll(events, COUNT_OF(events), timeout_ms) > 0 && events[0].revents &&
            !handle_signal(server, signals, provider))
            return;
    }
}

int server_run(struct server *server, struct vfs *vfs, npyfs_provider *provider)
{
    server->vfs = vfs;
    serving_log = server->config.log;
    sigset_t handled = handled_signals();
    int signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        return error_from_errno("cannot wait for signals");

    struct loop *loop;
    int rc = loop_start(server->session, &server->config, &loop);
    if (rc == 0) {
        watch(server, loop, signals, provider);
        rc = loop_stop(loop);
    }
    close(signals);
    return rc;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    fuse_session_unmount(server->session);
    fuse_session_destroy(server->session);
    free(server);
}
