#include "arena/draft.h"

#include "arena/array.h"
#include "arena/copy.h"
#include "arena/fork.h"
#include "arena/objects.h"
#include "arena/space.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Up to this size, copying under the writer lock is quicker than a second transaction. */
#define TINY (16 * KIB)
/* The most that one commit copies into private memory first. */
#define TINY_TOTAL MIB
/* Filling this much cold space takes far longer than probing one lease to avoid it. */
#define BYTES_PER_PROBE (64 * KIB)

struct arena_draft {
    npyfs_tensor tensor;
    npyfs_arena *arena;
    unsigned generation; /* a child copies the drafts that it inherits, and never adopts them */
    atomic_bool claimed; /* by a commit */
    bool in_heap;
    /* The rest is for drafts in the heap. */
    uint64_t object; /* leased */
    uint64_t file;   /* leased too: the other object that a commit moved the extent to */
    uint64_t start;
    uint64_t padding; /* of the extent that it was given; see space_padding() */
    bool fresh;
    struct prefault prefault;
};

static void destroy_draft(npyfs_tensor *tensor)
{
    struct arena_draft *draft = CONTAINER_OF(tensor, struct arena_draft, tensor);
    prefault_stop(&draft->prefault);
    if (!draft->in_heap)
        free(tensor->data);
    arena_unlease(draft->arena, draft->object, tensor->layout.bytes);
    arena_unlease(draft->arena, draft->file, tensor->layout.bytes);
    arena_release(draft->arena);
    free(draft);
}

static const struct tensor_ops draft_ops = {.destroy = destroy_draft};

/* One for the heap has no memory until reserve() finds it some. */
static int draft_new(npyfs_arena *arena, const struct layout *layout, bool in_heap,
                     struct arena_draft **out_draft)
{
    struct arena_draft *draft = calloc(1, sizeof *draft);
    void *data = NULL;
    if (!draft || (!in_heap && posix_memalign(&data, SPACE_ALIGNMENT, layout->bytes + 1) != 0)) {
        free(draft);
        return error_no_memory();
    }
    tensor_init(&draft->tensor, &draft_ops, layout);
    draft->tensor.layout.dtype = dtype_in_arena(layout->dtype);
    draft->tensor.data = data;
    draft->tensor.flags = NPYFS_TENSOR_WRITABLE;
    draft->arena = arena_retain(arena);
    draft->generation = fork_generation();
    draft->in_heap = in_heap;
    *out_draft = draft;
    return 0;
}

/* On a disk, data is synced before the lock is taken, so it has to be in the heap by then. */
static bool is_tiny(const npyfs_arena *arena, uint64_t bytes)
{
    return bytes <= (arena->durable ? 0 : TINY);
}

struct batch {
    struct arena_draft **drafts;
    size_t count;
    uint64_t bytes; /* at most HEAP_LIMIT */
    bool prefault;
};

static void batch_add(struct batch *batch, struct arena_draft *draft)
{
    batch->drafts[batch->count++] = draft;
    batch->bytes = min_u64(batch->bytes + draft->tensor.layout.bytes, HEAP_LIMIT);
}

/* Compares with what the filesystem has left, or with `ever` has in all. */
static int require_room(const struct heap *heap, uint64_t bytes, bool ever)
{
    uint64_t available, total;
    int rc = heap_room(heap, &available, &total);
    if (rc < 0 || bytes <= (ever ? total : available))
        return rc;
    return error_set(ENOSPC, "no room for %" PRIu64 " bytes: the arena's filesystem has %" PRIu64,
                     bytes, available);
}

static uint64_t skew_of(const struct arena_draft *draft)
{
    return draft->padding ? SPACE_SKEW : 0;
}

static int take_extents(struct writer *writer, void *context)
{
    const struct batch *batch = context;
    int rc = space_admit(&writer->totals, batch->bytes);
    writer->crowded = rc < 0 ? CROWDED_CAPACITY : CROWDED_NOT;
    /* An absurd size must not leave the heap absurdly long. */
    if (rc == 0 && batch->bytes >= GIB)
        rc = require_room(&writer->arena->heap, batch->bytes, true);
    uint64_t padding = 0;
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        struct arena_draft *draft = batch->drafts[i];
        uint64_t bytes = draft->tensor.layout.bytes, start = 0;
        bool backed = false;
        rc = space_take(writer, bytes, &start, &backed);
        draft->fresh = !backed;
        draft->padding = space_padding(bytes, backed);
        draft->start = start + skew_of(draft);
        padding += draft->padding;
        if (rc == 0)
            rc = objects_new(writer, start, bytes + draft->padding, backed, &draft->object);
        if (rc == 0)
            rc = writer_lease(writer, draft->object);
    }
    /* It comes last, so that it does not count against the capacity. */
    writer->totals.used += padding;
    return rc;
}

static int unpad_extents(struct writer *writer, void *context)
{
    const struct batch *batch = context;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        const struct arena_draft *draft = batch->drafts[i];
        uint64_t bytes = draft->tensor.layout.bytes;
        if (draft->padding && (rc = space_unpad(writer, draft->start - SPACE_SKEW, bytes)) == 0)
            rc = objects_narrow(writer, draft->object, draft->start, bytes);
    }
    return rc;
}

static bool is_padded(const struct batch *batch)
{
    bool padded = false;
    for (size_t i = 0; i < batch->count; i++)
        padded |= batch->drafts[i]->padding > 0;
    return padded;
}

static int map_extents(npyfs_arena *arena, const struct batch *batch)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        struct arena_draft *draft = batch->drafts[i];
        rc = heap_map(&arena->heap, draft->start, draft->tensor.layout.bytes, true,
                      &draft->tensor.data);
    }
    return rc;
}

static int back_extents(npyfs_arena *arena, const struct batch *batch)
{
    uint64_t needed = 0;
    for (size_t i = 0; i < batch->count; i++)
        needed += batch->drafts[i]->fresh ? batch->drafts[i]->tensor.layout.bytes : 0;
    int rc = needed > 0 ? heap_restore_reserve(&arena->heap) : 0;
    /* Finding out by trying would fill the filesystem for everyone, if only for a moment. */
    if (rc == 0 && needed > 0)
        rc = require_room(&arena->heap, needed, false);
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        struct arena_draft *draft = batch->drafts[i];
        uint64_t size = space_extent_size(draft->tensor.layout.bytes) + draft->padding;
        if (draft->fresh && batch->prefault)
            prefault_start(&draft->prefault, draft->tensor.data, draft->tensor.layout.bytes);
        rc = draft->fresh ? heap_back(&arena->heap, draft->start - skew_of(draft), size) : 0;
    }
    return rc;
}

/* On failure, `*out_taken` says whether extents were taken and have been let go again. */
static int try_reserve(npyfs_arena *arena, struct batch *batch, bool *out_taken)
{
    const struct write_job job = {take_extents, batch,
                                  .probes = batch->count + batch->bytes / BYTES_PER_PROBE};
    int rc = arena_write(arena, &job);
    *out_taken = rc == 0;
    if (rc == 0)
        rc = map_extents(arena, batch);
    if (rc == 0)
        rc = back_extents(arena, batch);
    if (rc == 0 && is_padded(batch))
        rc = arena_write(arena, &(struct write_job){.run = unpad_extents, .context = batch});
    for (size_t i = 0; rc < 0 && i < batch->count; i++) {
        prefault_stop(&batch->drafts[i]->prefault);
        leases_drop(&arena->leases, *out_taken ? batch->drafts[i]->object : 0);
        batch->drafts[i]->object = 0;
    }
    return rc;
}

/* Finds all the drafts their space, in one transaction. */
static int reserve(npyfs_arena *arena, struct batch *batch)
{
    bool taken = false;
    int rc = batch->count > 0 ? try_reserve(arena, batch, &taken) : 0;
    if (taken && (rc == -ENOSPC || rc == -EDQUOT) && (rc = arena_tidy(arena, true)) == 0)
        rc = try_reserve(arena, batch, &taken);
    if (taken && rc < 0)
        arena_tidy_gently(arena, TIDY_ALL);
    return rc;
}

/* Whether a commit is all but sure to find room for a tiny tensor. */
static int has_warm_room(npyfs_arena *arena, uint64_t bytes)
{
    struct totals totals;
    int rc = arena_totals(arena, &totals);
    return rc < 0 ? rc : totals.warm >= bytes && space_admit(&totals, bytes) == 0;
}

int arena_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                   npyfs_tensor **out_draft)
{
    *out_draft = NULL;
    npyfs_arena *arena = view_of(provider)->arena;
    int rc = layout->bytes == 0;
    if (rc == 0 && is_tiny(arena, layout->bytes))
        rc = has_warm_room(arena, layout->bytes);
    struct arena_draft *draft;
    if (rc < 0 || (rc = draft_new(arena, layout, rc == 0, &draft)) < 0)
        return rc;

    /* On a disk, prefaulted pages would be written twice: once empty, and once filled. */
    struct batch batch = {&draft, draft->in_heap, min_u64(layout->bytes, HEAP_LIMIT),
                          .prefault = arena->folder.in_memory};
    rc = reserve(arena, &batch);
    if (rc < 0) {
        npyfs_tensor_release(&draft->tensor);
        return error_prefix(rc, "%s", path);
    }
    *out_draft = &draft->tensor;
    return 0;
}

static bool adopt(const npyfs_arena *arena, struct parcel *parcel)
{
    if (parcel->source->ops != &draft_ops)
        return false;
    struct arena_draft *draft = CONTAINER_OF(parcel->source, struct arena_draft, tensor);
    if (draft->arena != arena || draft->generation != fork_generation() ||
        atomic_exchange(&draft->claimed, true))
        return false;
    prefault_stop(&draft->prefault);
    npyfs_tensor_retain(parcel->source);
    parcel->draft = draft;
    return true;
}

static bool is_copy(const struct parcel *parcel)
{
    return parcel_tensor(parcel) != parcel->source;
}

/* Adds those that need space in the heap to the batch. */
static int make_drafts(npyfs_arena *arena, struct parcel *parcels, size_t count,
                       struct batch *batch)
{
    uint64_t private_bytes = 0;
    for (struct parcel *parcel = parcels; parcel < parcels + count; parcel++) {
        if (adopt(arena, parcel))
            continue;
        const struct layout *layout = &parcel->source->layout;
        bool in_heap = !is_tiny(arena, layout->bytes) || private_bytes + layout->bytes > TINY_TOTAL;
        int rc = draft_new(arena, layout, in_heap, &parcel->draft);
        if (rc < 0)
            return rc;
        parcel->draft->tensor.header_size = parcel->source->header_size;
        if (in_heap)
            batch_add(batch, parcel->draft);
        else
            private_bytes += layout->bytes;
    }
    return 0;
}

static int fill_drafts(const npyfs_arena *arena, const struct parcel *parcels, size_t count)
{
    struct copy *copies = calloc(count, sizeof *copies);
    if (!copies)
        return error_no_memory();
    size_t copy_count = 0;
    bool unsynced = false;
    for (const struct parcel *parcel = parcels; parcel < parcels + count; parcel++) {
        const struct arena_draft *draft = parcel->draft;
        unsynced |= draft->in_heap && arena->durable;
        if (is_copy(parcel))
            copies[copy_count++] = (struct copy){parcel->source, draft->tensor.data, draft->fresh};
    }
    int rc = copy_all(copies, copy_count);
    free(copies);
    return rc == 0 && unsynced ? heap_sync(&arena->heap) : rc;
}

int parcels_prepare(npyfs_arena *arena, struct parcel *parcels, size_t count)
{
    if (count == 0)
        return 0;
    struct batch batch = {.drafts = calloc(count, sizeof(struct arena_draft *))};
    int rc = batch.drafts ? make_drafts(arena, parcels, count, &batch) : error_no_memory();
    if (rc == 0)
        rc = reserve(arena, &batch);
    free(batch.drafts);
    return rc < 0 ? rc : fill_drafts(arena, parcels, count);
}

npyfs_tensor *parcel_tensor(const struct parcel *parcel)
{
    return &parcel->draft->tensor;
}

static int store_private(struct writer *writer, const npyfs_tensor *tensor, struct record *file)
{
    uint64_t bytes = tensor->layout.bytes, start = 0;
    int rc = file->id ? 0 : objects_new(writer, 0, 0, false, &file->id);
    if (rc == 0 && bytes > 0) {
        bool backed; /* always, at this size */
        void *data;
        rc = space_take(writer, bytes, &start, &backed);
        if (rc == 0 && (rc = heap_map(&writer->arena->heap, start, bytes, true, &data)) == 0)
            memcpy(data, tensor->data, bytes);
    }
    return rc < 0 ? rc : array_append(writer, file, tensor, start);
}

static int store_in_place(struct writer *writer, const struct arena_draft *draft,
                          struct record *file)
{
    /* The draft stays readable, so it needs a lease on whatever owns its extent from now on. */
    int rc = file->id ? writer_lease(writer, file->id) : 0;
    if (!file->id)
        file->id = draft->object;
    if (rc == 0)
        rc = objects_disown(writer, draft->object, draft->start);
    return rc < 0 ? rc : array_append(writer, file, &draft->tensor, draft->start);
}

int parcel_store(struct writer *writer, struct parcel *parcel, struct record *file)
{
    const struct arena_draft *draft = parcel->draft;
    int rc = draft->in_heap ? store_in_place(writer, draft, file)
                            : store_private(writer, &draft->tensor, file);
    parcel->file = file->id;
    return rc;
}

void parcels_finish(struct parcel *parcels, size_t count, bool committed, uint64_t version)
{
    for (size_t i = 0; i < count && parcels[i].draft; i++) {
        struct parcel *parcel = &parcels[i];
        struct arena_draft *draft = parcel->draft;
        if (committed) {
            draft->tensor.flags &= ~NPYFS_TENSOR_WRITABLE;
            draft->tensor.version = version;
            if (draft->in_heap && parcel->file != draft->object)
                draft->file = parcel->file;
        } else {
            draft->claimed = false;
        }
        npyfs_tensor_release(&draft->tensor);
    }
}
