/* From a draft's bytes to arrays, and from those to a commit. */
#include "vfs/piece.h"

#include "base/grow.h"
#include "base/util.h"
#include "tensor/recode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* With this many committed pieces, a draft that is only appended to trades them for a new base. */
#define MOST_SAVED_PIECES 256

/* An array as its header in the draft describes it. */
struct found {
    size_t header_size;
    struct layout layout; /* its dtype is retained */
    uint64_t end;
};

static int read_header(struct draft *draft, uint64_t start, struct found *found)
{
    char prefix[64] = {0};
    uint64_t left = draft->size - start;
    size_t prefix_size = min_u64(left, sizeof prefix);
    int rc = pieces_read(draft, start, prefix, prefix_size);
    if (rc == 0)
        rc = npy_header_measure(prefix, prefix_size, &found->header_size);
    if (rc != 0)
        return rc;
    if (found->header_size == 0 || found->header_size > left)
        return error_set(EINVAL, "cut off: found %" PRIu64 " bytes, expected a whole NPY header",
                         left);

    char *header = calloc(1, found->header_size);
    rc = header ? pieces_read(draft, start, header, found->header_size) : error_no_memory();
    if (rc == 0)
        rc = npy_header_parse(header, found->header_size, &found->layout);
    free(header);
    return rc;
}

static int find_array(struct draft *draft, uint64_t start, struct found *found)
{
    int rc = read_header(draft, start, found);
    if (rc != 0)
        return start == 0 ? rc
                          : error_prefix(rc, "%" PRIu64 " trailing bytes are no array",
                                         draft->size - start);

    uint64_t left = draft->size - start - found->header_size;
    found->end = start + found->header_size + found->layout.bytes;
    if (found->layout.bytes <= left)
        return 0;
    rc = error_set(EINVAL, "cut off: found %" PRIu64 " bytes of data, expected %" PRIu64 " for %s",
                   left, found->layout.bytes, layout_describe(&found->layout).text);
    dtype_release(found->layout.dtype);
    return rc;
}

/* Where the arrays begin that may have changed since the last commit. */
static uint64_t unsaved_start(const struct draft *draft)
{
    return max_u64(draft->saved_size, draft->base_size);
}

int draft_check(struct draft *draft)
{
    struct found found;
    uint64_t at = max_u64(unsaved_start(draft), draft->checked_size);
    for (; at < draft->size; at = draft->checked_size = found.end) {
        int rc = find_array(draft, at, &found);
        if (rc != 0)
            return rc;
        dtype_release(found.layout.dtype);
    }
    return 0;
}

/* Moves `index` and `at` past the pieces that still match their headers, and so need no copy. */
static int skip_settled(struct draft *draft, size_t *index, uint64_t *at)
{
    for (; *at < draft->size && *index < draft->piece_count; ++*index) {
        struct found found;
        int rc = find_array(draft, *at, &found);
        if (rc != 0)
            return rc;
        const struct piece *piece = &draft->pieces[*index];
        bool same = piece->header.size == found.header_size &&
                    layout_equal(&piece->tensor->layout, &found.layout);
        dtype_release(found.layout.dtype);
        if (!same)
            break;
        *at = found.end;
    }
    return 0;
}

/* Replaces the pieces from `index` on with copies of the arrays from byte `at` on. */
static int rebuild(struct draft *draft, size_t index, uint64_t at)
{
    struct piece *fresh = NULL;
    size_t count = 0, capacity = 0;
    int rc = 0;
    while (rc == 0 && at < draft->size) {
        struct found found;
        rc = grow(&fresh, &capacity, count + 1);
        if (rc == 0)
            rc = find_array(draft, at, &found);
        if (rc != 0)
            break;
        rc = piece_copy(draft, at, found.header_size, &found.layout, &fresh[count++]);
        dtype_release(found.layout.dtype);
        at = found.end;
    }
    if (rc == 0)
        rc = grow(&draft->pieces, &draft->piece_capacity, index + count);

    if (rc == 0) {
        pieces_cut(draft, index);
        for (size_t i = 0; i < count; i++)
            draft->pieces[draft->piece_count++] = fresh[i];
        spill_reset(&draft->spill, draft->size);
        draft->no_header = false;
        draft->patching &= count == 0;
    } else {
        for (size_t i = 0; i < count; i++)
            piece_deinit(&fresh[i]);
    }
    free(fresh);
    return rc;
}

/* Gaps read as zeros, but reused memory still holds an earlier tensor's bytes. */
static int fill_gaps(struct draft *draft, struct piece *piece)
{
    uint64_t data_start = piece_data_start(piece), limit = piece_end(piece);
    for (uint64_t at = data_start, end; at < limit; at = end) {
        if (ranges_probe(&draft->present, at, limit, &end))
            continue;
        int rc = piece_make_own(draft, piece);
        if (rc < 0)
            return rc;
        memset((char *)piece->tensor->data + (at - data_start), 0, end - at);
    }
    return 0;
}

int draft_settle(struct draft *draft)
{
    uint64_t at = unsaved_start(draft);
    size_t first = pieces_find(draft, at), index = first;
    int rc = skip_settled(draft, &index, &at);
    if (rc == 0)
        rc = rebuild(draft, index, at);
    for (size_t i = first; rc == 0 && i < draft->piece_count; i++)
        rc = fill_gaps(draft, &draft->pieces[i]);
    return rc < 0 ? rc : ranges_add(&draft->present, 0, draft->size);
}

int draft_append(struct draft *draft, struct draft *other)
{
    uint64_t start = draft->size;
    int rc = draft_settle(other);
    if (rc == 0 && !draft_ends_with_piece(draft))
        rc = draft_settle(draft);
    if (rc == 0)
        rc = grow(&draft->pieces, &draft->piece_capacity, draft->piece_count + other->piece_count);
    if (rc == 0)
        rc = ranges_add(&draft->present, start, start + other->size);
    if (rc < 0)
        return rc;

    for (size_t i = 0; i < other->piece_count; i++) {
        other->pieces[i].start += start;
        draft->pieces[draft->piece_count++] = other->pieces[i];
    }
    other->piece_count = 0;
    draft->size = draft->checked_size = start + other->size;
    spill_reset(&draft->spill, draft->size);
    return 0;
}

/* Commits the first `from_base` arrays of the base, followed by the pieces from `first` on. */
static int commit_arrays(struct draft *draft, struct change *change, uint64_t from_base,
                         size_t first)
{
    npyfs_tensor **tensors =
        calloc(from_base + draft->piece_count - first + 1, sizeof(npyfs_tensor *));
    if (!tensors)
        return error_no_memory();
    size_t count = 0;
    int rc = 0;
    for (; rc == 0 && count < from_base; count++)
        rc = draft->base.content->ops->array(draft->base.content, count, &tensors[count]);
    for (size_t i = first; i < draft->piece_count; i++)
        tensors[count++] = npyfs_tensor_retain(piece_stored(&draft->pieces[i]));

    change->tensors = tensors;
    change->tensor_count = count;
    if (rc == 0)
        rc = provider_commit(draft->provider, change, 1, NULL);
    while (count > 0)
        npyfs_tensor_release(tensors[--count]);
    free(tensors);
    for (size_t i = first; rc == 0 && i < draft->piece_count; i++)
        draft->pieces[i].own &= draft->pieces[i].narrow != NULL; /* The rest were adopted. */
    return rc;
}

/* Stores a run of the draft's bytes in the shared tensor; whole values, if they are rounded. */
static int store_run(const struct draft *draft, const struct range *run)
{
    const struct piece *piece = &draft->pieces[0];
    struct recoder unit = {.in_size = 1, .out_size = 1};
    if (piece->narrow)
        unit = recoder_narrowing(piece->narrow->layout.dtype);
    uint64_t data_start = piece_data_start(piece);
    uint64_t start = (run->start - data_start) / unit.in_size * unit.out_size;
    uint64_t end = (run->end - data_start + unit.in_size - 1) / unit.in_size * unit.out_size;
    return npyfs_tensor_read(piece_stored(piece), start, (char *)draft->shared->data + start,
                             end - start);
}

static int commit_patch(struct draft *draft, struct change *change)
{
    for (size_t i = 0; i < draft->patch.count; i++) {
        int rc = store_run(draft, ranges_at(&draft->patch, i));
        if (rc < 0)
            return rc;
    }
    ranges_cut(&draft->patch, 0);
    change->kind = CHANGE_TOUCH;
    return provider_commit(draft->provider, change, 1, NULL);
}

/*
 * Makes the committed file the draft's base, so that a log which stays open does not hold each of
 * its arrays. If that fails, the draft simply keeps its pieces.
 */
static void rebase(struct draft *draft, const struct change *change)
{
    struct content *content;
    if (provider_open(draft->provider, change->path, &content) < 0)
        return;
    struct reader base = {0};
    if (content->entry.stamp == change->result.stamp &&
        content->entry.size[draft->view] == draft->size &&
        reader_init(&base, content, draft->view) == 0) {
        pieces_cut(draft, 0);
        reader_deinit(&draft->base);
        draft->base = base;
        draft->base_count = content->entry.array_count;
        draft->base_size = draft->size;
    } else {
        reader_deinit(&base);
    }
    content_release(content);
}

int draft_commit(struct draft *draft, struct change *change, bool overwrite)
{
    bool appends =
        draft->saved_size > 0 && draft->saved_size < draft->size && change->expected_stamp != 0;
    int rc = 0;
    if (draft->patching && draft->base_count + draft->piece_count == 1)
        return commit_patch(draft, change);

    if (appends) {
        change->kind = CHANGE_APPEND;
        rc = commit_arrays(draft, change, 0, pieces_find(draft, draft->saved_size));
    }
    if (!appends || (rc == -ESTALE && overwrite)) {
        change->kind = CHANGE_PUT;
        change->expected_stamp = overwrite ? 0 : change->expected_stamp;
        rc = commit_arrays(draft, change, draft->base_count, 0);
    }
    if (rc < 0)
        return rc;
    draft->saved_size = draft->size;
    if (draft->piece_count >= MOST_SAVED_PIECES)
        rebase(draft, change);
    return 0;
}
