#include "vfs/view_access.h"

#include "provider/name.h"
#include "view/kind.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The message names nothing, since the journal shows it to the caller. */
static int check_entry(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    const struct caller *caller = context;
    const struct attributes *attributes = &entry->attributes;
    unsigned shift = caller->uid == attributes->uid ? 6 : caller->gid == attributes->gid ? 3 : 0;
    unsigned needed = entry->folder ? R_OK | X_OK : path_is_tensor(path) ? R_OK : 0;
    if ((attributes->mode >> shift & needed) == needed)
        return 0;
    return error_set(EACCES, "found a tensor or folder that user %u may not read, expected none",
                     (unsigned)caller->uid);
}

int view_check_access(const struct site *site, const struct caller *caller)
{
    const char *path = site->path.data;
    struct entry entry = {0};
    if (caller->uid == 0 || caller->uid == geteuid())
        return 0;
    int rc = view_model.stat(site->provider, path, site->view, &entry);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    char *folder = strndup(path, path_parent_size(path));
    rc = folder ? provider_list(site->provider, folder, true, check_entry, (void *)caller)
                : error_no_memory();
    free(folder);
    return rc;
}
