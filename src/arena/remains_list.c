/* Listing a damaged tree: around the pages that cannot be read, and without what is in doubt. */
#include "arena/remains.h"

#include "provider/name.h"
#include "provider/tree.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A folder's leaves in one table: those after a key, and those up to a key from there backwards. */
struct leaf_queries {
    const char *forward, *backward;
};

#define LEAF_QUERIES(table)                                                                        \
    {                                                                                              \
        "SELECT leaf FROM " table " WHERE parent = ? AND leaf > ? ORDER BY leaf",                  \
            "SELECT leaf FROM " table " WHERE parent = ? AND leaf <= ? ORDER BY leaf DESC"         \
    }

static const struct leaf_queries present_leaves = LEAF_QUERIES("entries");
static const struct leaf_queries past_leaves = LEAF_QUERIES("history");

struct search {
    struct catalog *catalog;
    uint64_t folder;
    struct tree leaves; /* all that were found, as children of its root */
    bool has_gaps;
    char last[NAME_MAX + 2]; /* The search has been through all keys up to this one. */
};

static int start_at(const struct search *search, const char *sql, const char *key,
                    sqlite3_stmt **out_rows)
{
    int rc = sql_start(search->catalog, sql, ARGS(search->folder), out_rows);
    if (rc == 0)
        sql_bind_string(*out_rows, 2, key);
    return rc;
}

/* Returns 1 with a leaf that is valid and comes after `last`, or 0 at the end of the rows. */
static int next_leaf(const struct search *search, sqlite3_stmt *rows, const char **out_leaf)
{
    int rc = sql_step(rows, NULL, 0);
    if (rc <= 0 || (rc = sql_string(rows, 0, out_leaf)) < 0)
        return rc;
    const char *leaf = *out_leaf;
    if (!leaf || strchr(leaf, '/') || !path_is_valid(leaf) || strcmp(leaf, search->last) < 0)
        return catalog_damaged("found an impossible file name, or names out of order");
    return 1;
}

/* Takes the leaves that a query gives from a key on, and with `advance` moves `last` along. */
static int take_leaves(struct search *search, const char *sql, const char *key, bool advance)
{
    sqlite3_stmt *rows;
    const char *leaf;
    uint32_t node;
    int rc = start_at(search, sql, key, &rows);
    while (rc == 0 && (rc = next_leaf(search, rows, &leaf)) > 0) {
        rc = tree_insert(&search->leaves, leaf, &node);
        if (advance)
            memcpy(search->last, leaf, strlen(leaf) + 1);
    }
    return rc;
}

/* Tries ever further keys after `last` until one lies beyond the damage. Returns 1 or 0. */
static int find_key_beyond(const struct search *search, const char *forward, char *key)
{
    for (size_t size = strlen(search->last) + 1; size-- > 0;) {
        memcpy(key, search->last, size);
        key[size + 1] = '\0';
        for (int byte = (unsigned char)search->last[size] + 1; byte <= UCHAR_MAX; byte++) {
            sqlite3_stmt *rows;
            const char *leaf = "";
            key[size] = (char)byte;
            int rc = start_at(search, forward, key, &rows);
            if (rc == 0)
                rc = next_leaf(search, rows, &leaf);
            if (rc == 0 || (rc > 0 && strcmp(leaf, key) > 0))
                return 1;
            if (rc < 0 && rc != -EIO)
                return rc;
        }
    }
    return 0;
}

/* Goes forward as far as it can, leaps, and goes back from there to the other side of the damage.
 */
static int search_table(struct search *search, const struct leaf_queries *queries)
{
    char key[NAME_MAX + 3] = "";
    search->last[0] = '\0';
    for (;;) {
        int rc = take_leaves(search, queries->forward, key, true);
        if (rc != -EIO)
            return rc;
        search->has_gaps = true;
        char failed_at[sizeof key];
        memcpy(failed_at, key, sizeof key);
        rc = find_key_beyond(search, queries->forward, key);
        if (rc <= 0 || strcmp(key, failed_at) <= 0)
            return rc < 0 ? rc : 0;
        rc = take_leaves(search, queries->backward, key, false);
        if (rc < 0 && rc != -EIO)
            return rc;
    }
}

struct survey {
    const struct remains *remains;
    struct lens lens;
    const char *prefix;
    listed_fn *visit;
    void *context;
    struct tree folders; /* the numbers of those that were entered, since damage can make a ring */
};

/* Returns 1 for an entry that can be trusted, and 0 for one that this state does not have. */
static int judge(const struct survey *survey, struct record_key key, struct listed_record *listed,
                 char **out_name)
{
    const struct remains *remains = survey->remains;
    int rc = record_find(survey->lens, key, &listed->record);
    if (rc <= 0)
        return rc;
    if (remains->outdated && !survey->lens.snapshot->object &&
        !seal_vouches_for_name(&remains->arena->seal, remains->totals.serial, key.parent, key.leaf,
                               key.leaf_size))
        return error_set(EIO, "a commit that was lost may have replaced or removed it");
    if (!record_is_folder(&listed->record) && lease_set_has(&remains->doubtful, listed->record.id))
        return catalog_damaged("its bytes seem to be something else's as well");
    rc = record_name(survey->lens, key, out_name);
    listed->name = *out_name;
    return rc < 0 ? rc : 1;
}

static int enter(struct survey *survey, const struct listed_record *folder)
{
    char number[24];
    uint32_t node;
    snprintf(number, sizeof number, "%" PRIu64, folder->record.id);
    if (folder->depth > NAME_MAX_DEPTH || tree_value(&survey->folders, number))
        return catalog_damaged("the folder has another's number, or lies too deep");
    int rc = tree_insert(&survey->folders, number, &node);
    if (rc == 0)
        survey->folders.nodes[node].value = 1;
    return rc;
}

static int survey_folder(struct survey *survey, const struct listed_record *folder);

static int survey_child(struct survey *survey, const struct listed_record *folder, const char *leaf)
{
    char *path, *name = NULL;
    int rc = path_join(folder->path, leaf, &path);
    if (rc < 0)
        return rc;
    struct listed_record child = {.path = path, .depth = folder->depth + 1};
    rc = judge(survey, (struct record_key){folder->record.id, leaf, strlen(leaf)}, &child, &name);
    bool found = rc > 0, is_folder = found && record_is_folder(&child.record);
    rc = is_folder ? enter(survey, &child) : found ? 0 : rc;
    if (rc == 0 && found)
        rc = survey->visit(survey->context, &child);
    if (rc == 0 && is_folder)
        rc = survey_folder(survey, &child);
    if (rc == -EIO)
        remains_report(survey->remains, true, "lost %s%s: %s", survey->prefix, path,
                       npyfs_last_error());
    free(name);
    free(path);
    return rc == -EIO ? 0 : rc;
}

static int survey_folder(struct survey *survey, const struct listed_record *folder)
{
    struct search search = {.catalog = survey->lens.catalog, .folder = folder->record.id};
    int rc = search_table(&search, &present_leaves);
    if (rc == 0 && survey->lens.snapshot->object)
        rc = search_table(&search, &past_leaves);
    if (rc == 0 && search.has_gaps)
        remains_report(survey->remains, true, "lost names in %s%s/, which were on damaged pages",
                       survey->prefix, *folder->path ? folder->path : ".");
    for (size_t node = 1; rc == 0 && node < search.leaves.count; node++)
        rc = survey_child(survey, folder,
                          search.leaves.leaves.data + search.leaves.nodes[node].leaf);
    tree_deinit(&search.leaves);
    return rc;
}

int remains_list(const struct remains *remains, const struct snapshot *snapshot, const char *prefix,
                 listed_fn *visit, void *context)
{
    struct survey survey = {remains, {NULL, snapshot}, prefix, visit, .context = context};
    const struct listed_record root = {.path = "",
                                       .record = {.kind = RECORD_FOLDER, .id = ROOT_FOLDER}};
    int rc = connections_read(&remains->arena->pool, &survey.lens.catalog);
    if (rc < 0)
        return rc;
    rc = enter(&survey, &root);
    if (rc == 0)
        rc = survey_folder(&survey, &root);
    connections_give(&remains->arena->pool, survey.lens.catalog);
    tree_deinit(&survey.folders);
    return rc;
}
