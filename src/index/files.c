/* Opening the files that an index is read from. */
#include "index/inside.h"
#include "provider/name.h"

#include <string.h>

/* A path that fails is watched, so that the load is tried again once something is there. */
static int open_unwatched(struct index *index, const char *path, struct input **out_input)
{
    int rc = input_open(path, out_input);
    int watched = rc < 0 ? index_watch_path(index, path) : 0;
    return watched < 0 ? watched : rc;
}

int index_open_file(struct index *index, const char *path, struct input **out_input)
{
    const struct watch *known = watch_find(&index->watches, path);
    int rc = 0;
    if (known && known->input)
        *out_input = input_retain(known->input);
    else if ((rc = open_unwatched(index, path, out_input)) < 0)
        return rc;
    rc = index_watch(index, *out_input);
    if (rc < 0) {
        input_release(*out_input);
        *out_input = NULL;
    }
    return rc;
}

static bool stays_inside(const char *relative)
{
    if (!*relative || *relative == '/')
        return false;
    for (const char *at = relative; (at = strstr(at, "..")); at++)
        if ((at == relative || at[-1] == '/') && (!at[2] || at[2] == '/'))
            return false;
    return true;
}

static int open_beside(struct index *index, const struct input *from, const char *relative,
                       int (*open)(struct index *, const char *, struct input **),
                       struct input **out_input)
{
    *out_input = NULL;
    if (!stays_inside(relative))
        return error_set(EINVAL, "found the file name \"%s\", expected one inside its own folder",
                         relative);
    struct text path = {0};
    text_add(&path, from->path, (size_t)(path_leaf(from->path) - from->path));
    text_add_string(&path, relative);
    int rc = path.failed ? text_status(&path) : open(index, path.data, out_input);
    if (rc == -ENOENT)
        rc = error_set(ENOENT, "its part %s is missing; download or copy it to %s", relative,
                       path.data);
    text_deinit(&path);
    return rc;
}

int index_open_sibling(struct index *index, const struct input *from, const char *relative,
                       struct input **out_input)
{
    return open_beside(index, from, relative, index_open_file, out_input);
}

int index_open_part(struct index *index, const struct input *from, const char *relative,
                    uint32_t *out_number, struct input **out_input)
{
    int rc = open_beside(index, from, relative, open_unwatched, out_input);
    if (rc == 0 && (rc = parts_add(&index->parts, *out_input, out_number)) < 0) {
        input_release(*out_input);
        *out_input = NULL;
    }
    return rc;
}
