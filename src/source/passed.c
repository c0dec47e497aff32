#include "source/passed.h"

#include "provider/name.h"
#include "source/load.h"
#include "source/weights.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A note is made once its list of names is this long. */
#define LIST_SIZE 600

struct search {
    struct index *index;
    size_t others;
    int passed;
};

/* The names that are passed over in one folder. */
struct list {
    const char *folder;
    struct text names;
    int count;
    /* Whether a distributed checkpoint's data is among them, and the first manifest of a rank. */
    bool has_chunks;
    char rank_manifest[NAME_MAX + 1];
};

static int flush(struct search *search, struct list *list)
{
    int rc = text_status(&list->names);
    if (rc == 0 && list->count > 0)
        index_note(search->index, "%s: passed over %s; give %s as the source to see it",
                   list->folder, list->names.data, list->count > 1 ? "one" : "that");
    search->passed += list->count;
    list->count = 0;
    text_truncate(&list->names, 0);
    return rc;
}

static int add_name(struct search *search, struct list *list, const char *name, const char *remark)
{
    text_add_format(&list->names, "%s%s%s", list->count++ ? ", " : "", name, remark);
    return list->names.size > LIST_SIZE ? flush(search, list) : 0;
}

/* Its manifest stands for all of its files, and may be a hidden one. */
static int note_checkpoint(struct search *search, const struct list *list)
{
    char *path;
    int rc = path_join(list->folder, ".metadata", &path);
    if (rc == 0 && access(path, F_OK) != 0 && *list->rank_manifest) {
        free(path);
        rc = path_join(list->folder, list->rank_manifest, &path);
    }
    if (rc < 0)
        return rc;
    if (!index_has_read(search->index, path)) {
        index_note(search->index,
                   access(path, F_OK) == 0
                       ? "%s: passed over a distributed checkpoint; give %s as the source to see it"
                       : "%s: passed over a distributed checkpoint, whose file %s is missing",
                   list->folder, path);
        search->passed++;
    }
    free(path);
    return 0;
}

static int search_folder(struct search *search, const char *path, int depth);

static int search_entry(struct search *search, struct list *list, const struct dirent *entry,
                        int depth)
{
    char *path;
    int rc = path_join(list->folder, entry->d_name, &path);
    if (rc < 0)
        return rc;
    if (!*list->rank_manifest && matches("__+([0-9]).metadata", entry->d_name))
        snprintf(list->rank_manifest, sizeof list->rank_manifest, "%s", entry->d_name);
    if (folder_may_enter(entry, path)) {
        search->others += !index_has_read(search->index, path);
        rc = search_folder(search, path, depth + 1);
    } else if (!index_has_read(search->index, path)) {
        search->others++;
        if (entry->d_type == DT_LNK && leads_to_folder(path))
            rc = add_name(search, list, entry->d_name, " (a link to a folder)");
        else if (matches("__*.distcp", entry->d_name))
            list->has_chunks = true;
        else if (is_weights_name(entry->d_name) ||
                 (matches("*.tar", entry->d_name) && is_common_store_file(path)))
            rc = add_name(search, list, entry->d_name, "");
    }
    free(path);
    return rc;
}

/* Hidden files are those of tools, such as a download's cache. */
static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int search_folder(struct search *search, const char *path, int depth)
{
    struct dirent **entries = NULL;
    int count = depth > NAME_MAX_DEPTH ? 0 : scandir(path, &entries, is_visible, versionsort);
    if (count < 0 && errno == ENOMEM)
        return error_no_memory();
    if (count < 0 && !index_has_read(search->index, path))
        index_note(search->index, "%s: passed over, since it cannot be listed", path);

    struct list list = {.folder = path};
    int rc = 0;
    for (int i = 0; i < count; i++) {
        if (rc == 0 && search->others <= PASSED_MAX_ENTRIES)
            rc = search_entry(search, &list, entries[i], depth);
        free(entries[i]);
    }
    if (rc == 0)
        rc = flush(search, &list);
    if (rc == 0 && list.has_chunks)
        rc = note_checkpoint(search, &list);
    text_deinit(&list.names);
    free(entries);
    return rc;
}

int note_passed_over(struct index *index, const char *path)
{
    struct search search = {.index = index};
    int rc = search_folder(&search, path, 0);
    if (search.others > PASSED_MAX_ENTRIES)
        index_note(index, "%s: stopped looking for further weights after %d other files", path,
                   PASSED_MAX_ENTRIES);
    return rc < 0 ? rc : search.passed;
}
