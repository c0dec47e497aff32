#include "cli/selection.h"

#include "base/grow.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/nearest.h"
#include "cli/progress.h"
#include "index/index.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct listed {
    struct table_link link;
    bool kept;
    char name[];
};

static atomic_size_t warning_count;

static void warn(void *context, const char *message)
{
    (void)context;
    warning_count += strncmp(message, INDEX_NOTE, strlen(INDEX_NOTE)) != 0;
    complain("%s", message);
}

int source_open(const char *path, npyfs_provider **out_source)
{
    npyfs_options options = {
        .struct_size = sizeof options,
        .flags = NPYFS_OPEN_READ_ONLY,
        .warn = warn,
    };
    return npyfs_provider_open(path, &options, out_source);
}

size_t source_warning_count(void)
{
    return warning_count;
}

static int keep(struct selection *selection, const char *name)
{
    int rc = grow(&selection->names, &selection->capacity, selection->count + 1);
    if (rc == 0)
        selection->names[selection->count++] = name;
    return rc;
}

static int add_listed(void *context, const char *name)
{
    struct selection *selection = context;
    size_t size = strlen(name) + 1;
    int rc = grow(&selection->all, &selection->all_capacity, selection->all_count + 1);
    if (rc < 0)
        return rc;
    struct listed *listed = calloc(1, sizeof *listed + size);
    if (!listed)
        return error_no_memory();
    memcpy(listed->name, name, size);
    selection->all[selection->all_count++] = listed;
    rc = table_insert(&selection->by_name, &listed->link, table_hash(name, size - 1));
    return rc < 0 ? rc : keep(selection, listed->name);
}

int selection_init(struct selection *selection, npyfs_provider *source)
{
    *selection = (struct selection){0};
    int rc = npyfs_provider_freeze(source, &selection->source);
    return rc < 0 ? rc : npyfs_provider_list(selection->source, NULL, add_listed, selection);
}

int selection_open(struct selection *selection, const char *path)
{
    *selection = (struct selection){0};
    npyfs_provider *source = NULL;
    int rc = source_open(path, &source);
    if (rc == 0)
        rc = selection_init(selection, source);
    npyfs_provider_release(source);
    return rc;
}

static struct listed *find(const struct selection *selection, const char *name)
{
    struct table_link *link = table_find(&selection->by_name, table_hash(name, strlen(name)));
    for (; link; link = table_find_next(link)) {
        struct listed *listed = CONTAINER_OF(link, struct listed, link);
        if (strcmp(listed->name, name) == 0)
            return listed;
    }
    return NULL;
}

static bool matches_glob(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0;
}

static bool is_in_folder(const char *folder, const char *name)
{
    size_t size = strlen(folder);
    return size > 0 && strncmp(name, folder, size) == 0 &&
           (folder[size - 1] == '/' || name[size] == '/');
}

static int fail_with_nearest(const struct selection *selection, const char *pattern)
{
    /* Four edits at least, so that a file's name leads to its tensor's. */
    size_t size = strlen(pattern);
    struct nearest nearest = {.typed = pattern,
                              .reach = max_u64(min_u64(4, size - size / 4), size / 3)};
    for (size_t i = 0; i < selection->all_count; i++)
        nearest_consider(&nearest, selection->all[i]->name);
    for (size_t i = 0; !nearest.best && i < selection->all_count; i++) {
        if (strcasestr(selection->all[i]->name, pattern))
            nearest.best = selection->all[i]->name;
    }

    const char *verb = strpbrk(pattern, "*?[") ? "matches" : "is named";
    if (nearest.best)
        return error_set(ENOENT, "no tensor %s '%s'; did you mean '%s'?", verb, pattern,
                         nearest.best);
    return error_set(ENOENT, "no tensor %s '%s'; 'npyfs ls' lists them", verb, pattern);
}

static int keep_listed(struct selection *selection, struct listed *listed, bool repeats)
{
    if (listed->kept && !repeats)
        return 0;
    listed->kept = true;
    return keep(selection, listed->name);
}

static int keep_matches(struct selection *selection, const char *pattern, bool repeats)
{
    struct listed *exact = find(selection, pattern);
    if (exact)
        return keep_listed(selection, exact, repeats);

    static bool (*const readings[])(const char *, const char *) = {matches_glob, is_in_folder};
    bool found = false;
    int rc = 0;
    for (size_t reading = 0; !found && reading < COUNT_OF(readings); reading++) {
        for (size_t i = 0; rc == 0 && i < selection->all_count; i++) {
            if (readings[reading](pattern, selection->all[i]->name)) {
                found = true;
                rc = keep_listed(selection, selection->all[i], repeats);
            }
        }
    }
    return found ? rc : fail_with_nearest(selection, pattern);
}

int selection_narrow(struct selection *selection, char *const *patterns, size_t count, bool repeats)
{
    if (count > 0)
        selection->count = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = keep_matches(selection, patterns[i], repeats);
    return rc;
}

static int compare_for_people(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Whether two names first differ in a number, and that is smaller in the second. */
static bool counts_backwards(const char *first, const char *second)
{
    size_t at = 0;
    while (first[at] && first[at] == second[at])
        at++;
    while (at > 0 && isdigit((unsigned char)first[at - 1]))
        at--;
    return isdigit((unsigned char)first[at]) && isdigit((unsigned char)second[at]) &&
           strtoull(first + at, NULL, 10) > strtoull(second + at, NULL, 10);
}

void selection_order_for_people(struct selection *selection)
{
    for (size_t i = 1; i < selection->count; i++) {
        if (counts_backwards(selection->names[i - 1], selection->names[i])) {
            qsort(selection->names, selection->count, sizeof *selection->names, compare_for_people);
            return;
        }
    }
}

int selection_load(const struct selection *selection, size_t index, npyfs_tensor **out_tensor)
{
    return npyfs_provider_load(selection->source, NULL, selection->names[index], out_tensor);
}

uint64_t selection_work(const struct selection *selection)
{
    if (!progress_is_wanted())
        return 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < selection->count; i++) {
        npyfs_tensor *tensor = NULL;
        if (selection_load(selection, i, &tensor) == 0)
            bytes = saturating_add(bytes, tensor->layout.bytes);
        npyfs_tensor_release(tensor);
    }
    return bytes;
}

void selection_close(struct selection *selection)
{
    for (size_t i = 0; i < selection->all_count; i++)
        free(selection->all[i]);
    free(selection->all);
    free(selection->names);
    table_deinit(&selection->by_name);
    npyfs_provider_release(selection->source);
}
