#include "index/watch.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static struct watch *watch_of(struct table_link *link)
{
    return link ? CONTAINER_OF(link, struct watch, link) : NULL;
}

static struct watch *next_watch(const struct watch_set *set, const struct watch *watch)
{
    return watch_of(table_next(&set->table, watch ? &watch->link : NULL));
}

static struct file_state state_of(const struct stat *status)
{
    return (struct file_state){status->st_dev, status->st_ino, status->st_size,
                               clock_from_timespec(status->st_mtim),
                               clock_from_timespec(status->st_ctim)};
}

static bool is_unchanged(const struct watch *watch, struct file_state now)
{
    return memcmp(&watch->state, &now, sizeof now) == 0;
}

static struct stat examine(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status : (struct stat){0};
}

bool is_mount_point(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static struct watch *find(const struct watch_set *set, const char *path)
{
    struct table_link *link = table_find(&set->table, table_hash(path, strlen(path)));
    while (link && strcmp(watch_of(link)->path, path) != 0)
        link = table_find_next(link);
    return watch_of(link);
}

const struct watch *watch_find(const struct watch_set *set, const char *path)
{
    return find(set, path);
}

/* Leaves the path's watch in `latest`. One that is there already stays as it is. */
static int add(struct watch_set *set, const char *path, const struct stat *status)
{
    set->latest = find(set, path);
    if (set->latest)
        return 0;
    size_t size = strlen(path);
    struct watch *watch = calloc(1, sizeof *watch + size + 1);
    if (!watch)
        return error_no_memory();
    memcpy(watch->path, path, size + 1);
    watch->state = state_of(status);
    watch->plain_folder = S_ISDIR(status->st_mode) && !is_mount_point(path);
    watch->mtime_ns = watch->state.mtime_ns;
    int rc = table_insert(&set->table, &watch->link, table_hash(path, size));
    if (rc < 0)
        free(watch);
    else
        set->latest = watch;
    return rc;
}

int watch_input(struct watch_set *set, struct input *input, const struct watch **out_watch)
{
    if (!set->latest || set->latest->input != input) {
        int rc = add(set, input->path, &input->status);
        if (rc < 0)
            return rc;
        if (!is_unchanged(set->latest, state_of(&input->status)))
            return error_set(EIO, "%s changed while it was being read", input->path);
        if (!set->latest->input && set->open_count < WATCH_MAX_OPEN) {
            set->latest->input = input_retain(input);
            set->open_count++;
        }
    }
    *out_watch = set->latest;
    return 0;
}

int watch_path(struct watch_set *set, const char *path, const struct watch **out_watch)
{
    struct stat status = examine(path);
    int rc = add(set, path, &status);
    *out_watch = set->latest;
    return rc;
}

int watch_open(const struct watch *watch, struct input **out_input)
{
    int rc;
    if (watch->input) {
        rc = input_verify(watch->input);
        *out_input = rc == 0 ? input_retain(watch->input) : NULL;
        return rc;
    }
    rc = input_open(watch->path, out_input);
    if (rc == 0 ? is_unchanged(watch, state_of(&(*out_input)->status)) : rc != -ENOENT)
        return rc;
    input_release(*out_input);
    *out_input = NULL;
    return error_set(EIO, "%s was changed or removed after it was listed", watch->path);
}

bool watch_set_changed(const struct watch_set *set)
{
    for (const struct watch *watch = NULL; (watch = next_watch(set, watch));) {
        if (watch->plain_folder && is_mount_point(watch->path))
            return true;
        struct stat status = examine(watch->path);
        if (!is_unchanged(watch, state_of(&status)))
            return true;
    }
    return false;
}

void watch_set_follow(struct watch_set *set, const struct watch_set *old)
{
    for (struct watch *watch = NULL; (watch = next_watch(set, watch));) {
        const struct watch *before = find(old, watch->path);
        if (before && is_unchanged(before, watch->state))
            watch->mtime_ns = before->mtime_ns;
        else if (before && before->state.mtime_ns == watch->mtime_ns)
            watch->mtime_ns = clock_now(CLOCK_REALTIME);
    }
}

void watch_set_shed(const struct watch_set *set)
{
    for (const struct watch *watch = NULL; (watch = next_watch(set, watch));)
        if (watch->input && watch->input->map)
            madvise((void *)watch->input->map, watch->input->size, MADV_DONTNEED);
}

void watch_set_deinit(struct watch_set *set)
{
    for (struct watch *watch = next_watch(set, NULL), *next; watch; watch = next) {
        next = next_watch(set, watch);
        input_release(watch->input);
        free(watch);
    }
    table_deinit(&set->table);
    *set = (struct watch_set){0};
}
