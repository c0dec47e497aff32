/*
 * npyfs status. A file of an overlay that still has a store's bytes has that file's stamp, wherever
 * it has moved, so two listings tell every change and no data is read.
 */
#include "base/grow.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/print.h"
#include "cli/selection.h"
#include "compose/overlay.h"
#include "provider/name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct syntax syntax = {
    .operands = {"SOURCE"},
    .help = "Usage: npyfs status SOURCE\n"
            "\n"
            "Lists what an overlay has changed. SOURCE is the overlay's folder or its mount. Each\n"
            "line is a letter, a tab and a name:\n"
            "\n"
            "  M  modified; a further column gives a type or shape that changed\n"
            "  A  added\n"
            "  D  deleted\n"
            "  R  renamed, with the new name in a further column\n"
            "\n"
            "Example:\n"
            "  npyfs -o overlay=edits model mnt && rm mnt/lm_head.weight.npy && npyfs status mnt\n",
};

/* An edited file that does not have the bytes which the store has at its path. */
struct edited {
    char *path;
    char *name;
    uint64_t stamp;
    /* It was reported as the new place or the new content of a store's tensor. */
    bool reported;
};

struct status {
    npyfs_provider *before, *after;
    /* In the overlay's order, and as pointers in the order of their stamps and of their paths. */
    struct edited *files, **by_stamp, **by_path;
    size_t count, capacity;
};

static bool is_tensor(const char *path, const struct entry *entry)
{
    return !entry->folder && entry->array_count > 0 && path_is_tensor(path);
}

/* Returns 1 if `other` has the same bytes at the path, else 0. */
static int is_unchanged(npyfs_provider *other, const char *path, uint64_t stamp)
{
    struct entry entry;
    int rc = provider_stat(other, path, &entry);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    return !entry.folder && entry.stamp == (stamp ^ OVERLAY_STORE_STAMP);
}

static int note_edited(void *context, const char *path, const char *kept, const struct entry *entry)
{
    struct status *status = context;
    int rc = is_tensor(path, entry) ? is_unchanged(status->before, path, entry->stamp) : 1;
    if (rc != 0)
        return rc < 0 ? rc : 0;
    rc = grow(&status->files, &status->capacity, status->count + 1);
    if (rc < 0)
        return rc;
    struct text name = {0};
    rc = name_restore(path, kept, &name);
    struct edited *file = &status->files[status->count++];
    *file = (struct edited){.path = strdup(path), .name = name.data, .stamp = entry->stamp};
    return rc < 0 || file->path ? rc : error_no_memory();
}

static int compare_stamps(const void *a, const void *b)
{
    uint64_t left = (*(struct edited *const *)a)->stamp;
    uint64_t right = (*(struct edited *const *)b)->stamp;
    return (left > right) - (left < right);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(struct edited *const *)a)->path, (*(struct edited *const *)b)->path);
}

typedef int compare_fn(const void *a, const void *b);

static int sort(const struct status *status, compare_fn *compare, struct edited ***out_sorted)
{
    *out_sorted = calloc(status->count + 1, sizeof(struct edited *));
    if (!*out_sorted)
        return error_no_memory();
    for (size_t i = 0; i < status->count; i++)
        (*out_sorted)[i] = &status->files[i];
    qsort(*out_sorted, status->count, sizeof(struct edited *), compare);
    return 0;
}

static struct edited *find(const struct status *status, struct edited **sorted, compare_fn *compare,
                           struct edited key)
{
    struct edited *wanted = &key;
    struct edited **found =
        bsearch(&wanted, sorted, status->count, sizeof(struct edited *), compare);
    return found ? *found : NULL;
}

static int describe(npyfs_provider *provider, const char *path, struct layout_text *out_text)
{
    struct content *content;
    npyfs_tensor *tensor = NULL;
    int rc = provider_open(provider, path, &content);
    if (rc < 0)
        return rc;
    if (content->entry.array_count > 1)
        snprintf(out_text->text, sizeof out_text->text, "%s arrays",
                 count_spell(content->entry.array_count).text);
    else if ((rc = content->ops->array(content, 0, &tensor)) == 0)
        *out_text = layout_describe(&tensor->layout);
    npyfs_tensor_release(tensor);
    content_release(content);
    return rc;
}

static int add_change_of_form(const struct status *status, const char *path, struct text *line)
{
    struct layout_text before = {""}, after = {""};
    int rc = describe(status->before, path, &before);
    if (rc == 0)
        rc = describe(status->after, path, &after);
    if (rc == 0 && strcmp(before.text, after.text) != 0) {
        text_add_string(line, "\t");
        text_add_printable(line, before.text);
        text_add_string(line, " -> ");
        text_add_printable(line, after.text);
    }
    return rc;
}

static void start_line(struct text *line, enum style style, const char *letter, const char *name)
{
    text_add_styled(line, style, letter);
    text_add_string(line, "\t");
    text_add_name(line, name);
}

static int end_line(int rc, struct text *line)
{
    text_add_string(line, "\n");
    if (rc == 0)
        rc = print_text(line);
    text_deinit(line);
    return rc;
}

static int report_change(const struct status *status, const char *path, const char *name,
                         uint64_t stamp)
{
    struct text line = {0};
    struct edited *moved = find(status, status->by_stamp, compare_stamps,
                                (struct edited){.stamp = stamp | OVERLAY_STORE_STAMP});
    if (moved) {
        moved->reported = true;
        start_line(&line, STYLE_TYPE, "R", name);
        text_add_string(&line, "\t");
        text_add_name(&line, moved->name);
        return end_line(0, &line);
    }
    /* If another of the store's tensors has moved here, this one is gone. */
    struct edited *saved =
        find(status, status->by_path, compare_paths, (struct edited){.path = (char *)path});
    if (!saved || saved->stamp & OVERLAY_STORE_STAMP) {
        start_line(&line, STYLE_ALARM, "D", name);
        return end_line(0, &line);
    }
    saved->reported = true;
    start_line(&line, STYLE_BOLD, "M", name);
    return end_line(add_change_of_form(status, path, &line), &line);
}

static int report_stored(void *context, const char *path, const char *kept,
                         const struct entry *entry)
{
    const struct status *status = context;
    int rc = is_tensor(path, entry) ? is_unchanged(status->after, path, entry->stamp) : 1;
    if (rc != 0)
        return rc < 0 ? rc : 0;
    struct text name = {0};
    rc = name_restore(path, kept, &name);
    if (rc == 0)
        rc = report_change(status, path, name.data, entry->stamp);
    text_deinit(&name);
    return rc;
}

static int report(struct status *status)
{
    int rc = provider_list(status->after, "", true, note_edited, status);
    if (rc == 0)
        rc = sort(status, compare_stamps, &status->by_stamp);
    if (rc == 0)
        rc = sort(status, compare_paths, &status->by_path);
    if (rc == 0)
        rc = provider_list(status->before, "", true, report_stored, status);
    /* A folder of a mount may be one that the store lacks. */
    if (rc == -ENOENT && status->by_path)
        rc = 0;
    for (size_t i = 0; rc == 0 && i < status->count; i++) {
        if (status->files[i].reported)
            continue;
        struct text line = {0};
        start_line(&line, STYLE_GOOD, "A", status->files[i].name);
        rc = end_line(0, &line);
    }
    return rc;
}

static int open_sides(const char *path, struct status *status)
{
    npyfs_provider *source = NULL, *live = NULL;
    int rc = source_open(path, &source);
    if (rc == 0)
        rc = provider_aspect(source, ASPECT_EDITED, &live);
    if (rc == 0 && !live)
        rc = error_set(EINVAL, "%s: found no overlay, expected an overlay's folder or its mount",
                       path);
    if (rc == 0)
        rc = npyfs_provider_freeze(live, &status->after);
    if (rc == 0)
        rc = provider_aspect(status->after, ASPECT_UNEDITED, &status->before);
    npyfs_provider_release(live);
    npyfs_provider_release(source);
    return rc;
}

int command_status(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    struct status status = {0};
    int rc = open_sides(arguments.operands[0], &status);
    if (rc == 0)
        rc = report(&status);
    for (size_t i = 0; i < status.count; i++) {
        free(status.files[i].path);
        free(status.files[i].name);
    }
    free(status.files);
    free(status.by_stamp);
    free(status.by_path);
    npyfs_provider_release(status.before);
    npyfs_provider_release(status.after);
    return conclude(rc);
}
