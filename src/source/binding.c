#include "source/binding.h"

#include "arena/arena.h"
#include "base/table.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/*
 * The fingerprint covers the path and size of every tensor, and the type, shape and some bytes of
 * about this many. Nothing in it depends on where the files are, or on their order.
 */
#define SAMPLED_TENSORS 1024
/* What they share, three times over; a small store is read whole. */
#define SAMPLE_BYTES (4 * MIB)
#define FINGERPRINT_SIZE 17 /* with its newline */

struct fingerprint {
    npyfs_provider *store;
    uint64_t count;
    uint64_t sum;
};

static int count_file(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)path;
    (void)name;
    ((struct fingerprint *)context)->count += !entry->folder;
    return 0;
}

static int hash_range(npyfs_tensor *tensor, uint64_t offset, uint64_t size, uint64_t *hash)
{
    uint8_t piece[16 * KIB];
    for (uint64_t done = 0; done < size; done += sizeof piece) {
        size_t piece_size = min_u64(size - done, sizeof piece);
        int rc = npyfs_tensor_read(tensor, offset + done, piece, piece_size);
        if (rc < 0)
            return rc;
        *hash = hash_keyed(*hash, piece, piece_size);
    }
    return 0;
}

static int hash_tensor(npyfs_tensor *tensor, uint64_t sample_size, uint64_t *hash)
{
    const struct layout *layout = &tensor->layout;
    *hash = hash_keyed(*hash, layout->dtype->name, strlen(layout->dtype->name));
    *hash = hash_keyed(*hash, layout->shape, layout->rank * sizeof *layout->shape);
    /* What is not mapped may have to be inflated from its start. */
    if (layout->bytes <= 3 * sample_size || !tensor->data)
        return hash_range(tensor, 0, min_u64(layout->bytes, 3 * sample_size), hash);
    int rc = 0;
    for (uint64_t i = 0; rc == 0 && i < 3; i++)
        rc = hash_range(tensor, (layout->bytes - sample_size) * i / 2, sample_size, hash);
    return rc;
}

static int hash_file(void *context, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    struct fingerprint *print = context;
    if (entry->folder)
        return 0;
    uint64_t hash = hash_keyed(entry->size[NPY_RAW], path, strlen(path));
    struct content *content = NULL;
    npyfs_tensor *tensor = NULL;
    int rc = 0;
    if (hash % (print->count / SAMPLED_TENSORS + 1) == 0) {
        rc = provider_open(print->store, path, &content);
        if (rc == 0)
            rc = content->ops->array(content, 0, &tensor);
        if (rc == 0)
            rc = hash_tensor(tensor, SAMPLE_BYTES / min_u64(print->count, SAMPLED_TENSORS), &hash);
    }
    npyfs_tensor_release(tensor);
    content_release(content);
    print->sum += hash;
    return rc;
}

int binding_fingerprint(npyfs_provider *store, uint64_t *out_fingerprint)
{
    struct fingerprint print = {.store = store};
    int rc = provider_list(store, "", true, count_file, &print);
    if (rc == 0)
        rc = provider_list(store, "", true, hash_file, &print);
    *out_fingerprint = print.sum;
    return rc;
}

static int spell_binding(const struct recipe *recipe, uint64_t fingerprint, char **out_text)
{
    *out_text = NULL;
    struct recipe stores = {.stores = recipe->stores, .store_count = recipe->store_count};
    char *encoded = NULL;
    int rc = recipe_encode(&stores, &encoded);
    if (rc < 0)
        return rc;
    struct text text = {0};
    text_add_format(&text, "%016" PRIx64 "\n%s", fingerprint, encoded);
    free(encoded);
    return text_finish(&text, out_text);
}

static int parse_binding(const char *text, struct recipe **out_recipe)
{
    int rc = recipe_decode(text + strnlen(text, FINGERPRINT_SIZE), out_recipe);
    if (rc == 0 && (*out_recipe)->store_count == 0) {
        free(*out_recipe);
        *out_recipe = NULL;
        rc = error_set(EIO, "it names no store");
    }
    return rc < 0 ? error_prefix(rc, "the overlay's record of its store") : 0;
}

int binding_read(npyfs_arena *arena, struct recipe **out_recipe)
{
    *out_recipe = NULL;
    char *text = NULL;
    int rc = arena_bind(arena, NULL, &text);
    if (rc == 0 && text)
        rc = parse_binding(text, out_recipe);
    free(text);
    return rc;
}

static int stop_at_once(void *context, const char *path, const char *name,
                        const struct entry *entry)
{
    (void)context;
    (void)path;
    (void)name;
    (void)entry;
    return 1;
}

/* Gives the binding that the arena has or gets; NULL for an empty one that cannot be written. */
static int bind_if_empty(npyfs_arena *arena, const char *folder, const char *wanted,
                         char **out_stored)
{
    /* In this order, since another process may be binding it, and fills it only afterwards. */
    npyfs_provider *provider = npyfs_arena_provider(arena);
    int in_use = provider_list(provider, "", false, stop_at_once, NULL);
    int rc = in_use < 0 ? in_use : arena_bind(arena, NULL, out_stored);
    if (rc < 0 || *out_stored)
        return rc;
    if (in_use)
        return error_set(EINVAL,
                         "%s is an arena with tensors of its own; give the overlay a new folder",
                         folder);
    return provider_writable(provider, "") == 0 ? arena_bind(arena, wanted, out_stored) : 0;
}

static int refuse_other(const struct recipe *recipe, const char *stored)
{
    struct recipe *first;
    int rc = parse_binding(stored, &first);
    if (rc < 0)
        return rc;
    const struct recipe_store *store = &first->stores[0];
    rc = error_set(EINVAL,
                   "the overlay %s belongs to another store: it was made for what was then "
                   "%s%s%s%s; use it with that, or give this store a new overlay folder",
                   recipe->overlay, store->scope, *store->scope ? "=" : "", store->path,
                   first->store_count > 1 ? " and others" : "");
    free(first);
    return rc;
}

int binding_confirm(npyfs_arena *arena, const struct recipe *recipe, uint64_t fingerprint)
{
    char *wanted, *stored = NULL;
    int rc = spell_binding(recipe, fingerprint, &wanted);
    if (rc == 0)
        rc = bind_if_empty(arena, recipe->overlay, wanted, &stored);
    if (rc == 0 && stored && strncmp(stored, wanted, FINGERPRINT_SIZE) != 0)
        rc = refuse_other(recipe, stored);
    free(wanted);
    free(stored);
    return rc;
}
