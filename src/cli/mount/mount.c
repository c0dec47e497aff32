/* npyfs mount: opens the sources, mounts, goes to the background and serves. */
#include "base/util.h"
#include "cli/command.h"
#include "cli/mount/plan.h"
#include "cli/mount/point.h"
#include "cli/mount/temporary.h"
#include "fuse/server.h"
#include "provider/name.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

struct mount {
    struct mount_options options;
    struct mount_plan plan;
    char *mountpoint;
    int claim;
    int ready; /* the pipe to the waiting parent; -1 in the foreground */
    struct temporary temporary;
    struct journal journal;
    npyfs_provider *provider;
    struct vfs *vfs;
    struct server *server;
};

static atomic_bool in_background;

static void say(const char *line)
{
    if (in_background)
        syslog(LOG_WARNING, "%s", line);
    else
        complain("%s", line);
}

static void on_warning(void *context, const char *message)
{
    journal_add(context, (struct audience){0}, NULL, message);
}

/* The daemon opens an arena's files by path, and a single thread cannot answer itself. */
static int check_overlap(const struct mount *mount)
{
    const struct recipe *recipe = &mount->plan.recipe;
    const char *arenas[] = {recipe->arena, recipe->overlay};
    for (size_t i = 0; i < COUNT_OF(arenas); i++)
        if (arenas[i] && path_within(arenas[i], mount->mountpoint))
            return error_set(ELOOP,
                             "found the arena %s under the mount point, expected it elsewhere",
                             arenas[i]);
    for (size_t i = 0; mount->options.max_threads == 1 && i < recipe->store_count; i++) {
        char *path = realpath(recipe->stores[i].path, NULL);
        bool overlaps =
            path && (path_within(path, mount->mountpoint) || path_within(mount->mountpoint, path));
        free(path);
        if (overlaps)
            return error_set(ELOOP,
                             "%s and the mount point overlap, which needs more than one thread; "
                             "leave out -s",
                             recipe->stores[i].path);
    }
    return 0;
}

static int open_sources(struct mount *mount)
{
    struct recipe *recipe = &mount->plan.recipe;
    if (!recipe->arena && recipe->store_count == 0) {
        int rc = temporary_init(&mount->temporary);
        if (rc < 0)
            return rc;
        recipe->arena = mount->temporary.path;
    }
    npyfs_options options = {
        .struct_size = sizeof options,
        .flags = mount->options.no_sync || mount->temporary.path ? NPYFS_OPEN_NO_SYNC : 0,
        .capacity = mount->options.size,
        .warn = on_warning,
        .warn_context = &mount->journal,
        .wait_ms = mount->options.wait_ms,
    };
    int rc = check_overlap(mount);
    if (rc == 0)
        rc = recipe_open(recipe, &options, &mount->provider);
    if (rc < 0)
        return rc;
    struct vfs_config config = {mount->provider, recipe, &mount->journal, mount->options.raw,
                                mount->options.views};
    return vfs_new(&config, &mount->vfs);
}

/* What the mount table shows. */
static const char *source_name(const struct mount *mount)
{
    const struct recipe *recipe = &mount->plan.recipe;
    if (mount->temporary.path)
        return "none";
    return recipe->arena ? recipe->arena : recipe->stores[0].path;
}

static int leave_terminal(struct mount *mount)
{
    int null = open("/dev/null", O_RDWR);
    if (null < 0 || setsid() < 0 || chdir("/") < 0)
        return error_from_errno("cannot go to the background");
    openlog("npyfs", LOG_PID, LOG_DAEMON);
    in_background = true;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    close(null);
    int rc = file_write(mount->ready, "", 1);
    close(mount->ready);
    return rc;
}

/* Each shard of a store and each draft with a spill takes a descriptor. */
static void raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int serve(struct mount *mount)
{
    server_block_signals();
    raise_file_limit();
    int rc = open_sources(mount);
    if (rc == 0) {
        struct server_config config = {
            .source = source_name(mount),
            .options = mount->options.for_fuse.data,
            .read_only = mount->options.read_only || !mount->provider->ops->commit,
            .max_threads = (unsigned)mount->options.max_threads,
            .many_threads = mount->options.many_threads,
            .no_direct = mount->options.no_direct,
            .log = say,
        };
        rc = server_mount(&config, mount->mountpoint, &mount->server);
    }
    if (rc == 0 && mount->ready >= 0)
        rc = leave_terminal(mount);
    if (rc == 0)
        rc = server_run(mount->server, mount->vfs, mount->provider);
    if (rc < 0)
        say(npyfs_last_error());

    server_free(mount->server);
    vfs_free(mount->vfs, rc == 1);
    npyfs_provider_release(mount->provider);
    temporary_deinit(&mount->temporary);
    return rc < 0 ? STATUS_FAILED : STATUS_DONE;
}

/* Waits until the mount answers. A daemon that fails before that prints the reason itself. */
static int await_daemon(const struct mount *mount, pid_t daemon, int ready)
{
    char byte;
    struct stat status;
    if (read(ready, &byte, 1) == 1)
        return stat(mount->mountpoint, &status) == 0 || errno == EACCES
                   ? STATUS_DONE
                   : conclude(error_from_errno("the mount %s does not answer", mount->mountpoint));
    int ending = 0;
    if (waitpid(daemon, &ending, 0) == daemon && WIFSIGNALED(ending))
        complain("the daemon died before it had mounted: %s", strsignal(WTERMSIG(ending)));
    return STATUS_FAILED;
}

static int serve_in_background(struct mount *mount)
{
    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (daemon < 0)
        return conclude(error_from_errno("cannot start the daemon"));
    if (daemon == 0) {
        close(ends[0]);
        mount->ready = ends[1];
        return serve(mount);
    }
    close(ends[1]);
    int status = await_daemon(mount, daemon, ends[0]);
    close(ends[0]);
    return status;
}

static int prepare_and_serve(struct mount *mount)
{
    int rc = text_status(&mount->options.for_fuse);
    if (rc == 0)
        rc = server_check_options(mount->options.for_fuse.data);
    if (rc == 0)
        rc = mount_plan_init(&mount->plan, &mount->options);
    if (rc == -EINVAL)
        return complain_of_usage("mount", "%s", npyfs_last_error());
    if (rc == 0)
        rc = mount_point_resolve(mount->options.mountpoint, &mount->mountpoint);
    if (rc == 0)
        rc = mount->claim = mount_point_claim(mount->mountpoint, mount->options.nonempty);
    if (rc < 0)
        return complain_of_error();
    return mount->options.foreground ? serve(mount) : serve_in_background(mount);
}

/* If 0, 1 or 2 were closed, a file of ours could take that number and receive our messages. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

int command_mount(int argc, char **argv)
{
    fill_standard_descriptors();
    struct mount mount = {.claim = -1, .ready = -1};
    journal_init(&mount.journal, say);
    int status;
    if (mount_options_parse(argc, argv, &mount.options, &status))
        status = prepare_and_serve(&mount);

    if (mount.claim >= 0)
        close(mount.claim);
    free(mount.mountpoint);
    mount_plan_deinit(&mount.plan);
    text_deinit(&mount.options.for_fuse);
    journal_deinit(&mount.journal);
    return status;
}
