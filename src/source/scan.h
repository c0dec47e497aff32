/* One folder of a source that is a tree of files, and what the names in it mean. */
#ifndef SOURCE_SCAN_H
#define SOURCE_SCAN_H

#include "index/index.h"

#include <dirent.h>

struct folder {
    struct index *index;
    const char *path;
    /* From the top folder, and so also where its tensors go. */
    const char *relative;
    int depth;
    /* In natural order, once the folder has been scanned. */
    struct dirent **entries;
    int count;
    size_t *loaded; /* how many files were loaded, in all folders */
};

/* Lists the folder, and has the index watch it. Call folder_deinit() whatever the result. */
int folder_scan(struct folder *folder);
void folder_deinit(struct folder *folder);

/* Whether a name matches a shell pattern with ksh's extensions, such as "*.@(pt|pth)". */
bool matches(const char *pattern, const char *name);

/* The first entry that matches; or NULL. */
const char *folder_find(const struct folder *folder, const char *pattern);

/* Whether a path, or the entry of that name, is a folder or a link to one. */
bool leads_to_folder(const char *path);
bool folder_has_folder(const struct folder *folder, const char *name);

/*
 * Whether an entry at `path` is a folder to go into. Links are not followed, nor are mounts
 * entered, since either could lead in a circle.
 */
bool folder_may_enter(const struct dirent *entry, const char *path);

#endif
