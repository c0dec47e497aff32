#include "index/parts.h"

#include "base/error.h"
#include "base/grow.h"
#include "index/watch.h"

#include <stdlib.h>

struct parts {
    struct refs refs;
    struct watch_set set;
    const struct watch **files;
    size_t count, capacity;
};

int parts_add(struct parts **parts, struct input *input, uint32_t *out_number)
{
    if (!*parts) {
        if (!(*parts = calloc(1, sizeof **parts)))
            return error_no_memory();
        refs_init(&(*parts)->refs);
    }
    struct parts *self = *parts;
    int rc = grow(&self->files, &self->capacity, self->count + 1);
    if (rc == 0)
        rc = watch_input(&self->set, input, &self->files[self->count]);
    if (rc == 0)
        *out_number = (uint32_t)self->count++;
    return rc;
}

struct parts *parts_retain(struct parts *parts)
{
    if (parts)
        refs_take(&parts->refs);
    return parts;
}

void parts_release(struct parts *parts)
{
    if (!parts || !refs_drop(&parts->refs))
        return;
    watch_set_deinit(&parts->set);
    free(parts->files);
    free(parts);
}

bool parts_include(const struct parts *parts, const char *path)
{
    return parts && watch_find(&parts->set, path);
}

int parts_open(const struct parts *parts, uint32_t number, struct input **out_input)
{
    return watch_open(parts->files[number], out_input);
}
