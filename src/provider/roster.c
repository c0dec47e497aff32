#include "provider/roster.h"

#include "base/grow.h"
#include "base/util.h"
#include "tensor/slice.h"

#include <stdlib.h>
#include <string.h>

struct listed *roster_find(const struct roster *roster, const char *name)
{
    struct table_link *link = table_find(&roster->by_name, table_hash(name, strlen(name)));
    for (; link; link = table_find_next(link)) {
        struct listed *listed = CONTAINER_OF(link, struct listed, link);
        if (strcmp(listed->name, name) == 0)
            return listed;
    }
    return NULL;
}

int roster_add(struct roster *roster, const char *name)
{
    size_t size = strlen(name);
    int rc = grow(&roster->items, &roster->capacity, roster->count + 1);
    if (rc < 0)
        return rc;
    struct listed *listed = calloc(1, sizeof *listed + size + 1);
    if (!listed)
        return error_no_memory();
    memcpy(listed->name, name, size + 1);
    listed->index = roster->count;
    roster->items[roster->count++] = listed;
    if (roster_find(roster, name))
        return 0;
    return table_insert(&roster->by_name, &listed->link, table_hash(name, size));
}

struct roster_filter {
    struct roster *roster;
    const struct roster *only;
};

static int add_if_admitted(void *context, const char *name)
{
    const struct roster_filter *filter = context;
    return !filter->only || roster_find(filter->only, name) ? roster_add(filter->roster, name) : 0;
}

int roster_list(struct roster *roster, npyfs_provider *source, const struct roster *only)
{
    int rc = provider_freeze_part(source, NULL, 0, &roster->source);
    if (rc == 0)
        rc = npyfs_provider_list(roster->source, NULL, add_if_admitted,
                                 &(struct roster_filter){roster, only});
    for (size_t i = roster->count; rc == 0 && i-- > 0;) {
        int computed = provider_is_computed(roster->source, roster->items[i]->name);
        if (computed <= 0)
            return computed;
        roster->items[i]->computed = true;
    }
    return rc;
}

static int freeze_wanted(struct roster *roster)
{
    const char **names = calloc(roster->count + 1, sizeof *names);
    if (!names)
        return error_no_memory();
    size_t count = 0;
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->items[i]->wanted)
            names[count++] = roster->items[i]->name;
    }
    npyfs_provider *served = NULL;
    int rc = provider_freeze_names(roster->source, names, count, &served);
    free(names);
    if (rc < 0)
        return rc;
    npyfs_provider_release(roster->source);
    roster->source = served;
    return 0;
}

int roster_ask(struct roster *roster)
{
    if (!roster->source->ops->freeze_part)
        return 0;
    int rc = freeze_wanted(roster);
    for (size_t i = 0; rc == 0 && i < roster->count; i++) {
        struct listed *listed = roster->items[i];
        if (!listed->wanted)
            continue;
        struct place place;
        rc = provider_find(roster->source, listed->name, &place);
        listed->wanted = rc == 0 && place.exists;
        free(place.path);
    }
    return rc;
}

void roster_deinit(struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        free(roster->items[i]);
    free(roster->items);
    table_deinit(&roster->by_name);
    npyfs_provider_release(roster->source);
    *roster = (struct roster){0};
}

int provider_load_sliced(npyfs_provider *provider, const char *name, npyfs_tensor **out_tensor)
{
    int rc = npyfs_provider_load(provider, NULL, name, out_tensor);
    const char *index = rc == -ENOENT ? slice_find(name) : NULL;
    if (!index)
        return rc;

    char *whole_name = strndup(name, (size_t)(index - name));
    npyfs_tensor *whole = NULL;
    rc = whole_name ? npyfs_provider_load(provider, NULL, whole_name, &whole) : error_no_memory();
    if (rc == 0)
        rc = tensor_select(whole, index, out_tensor);
    npyfs_tensor_release(whole);
    free(whole_name);
    return rc;
}
