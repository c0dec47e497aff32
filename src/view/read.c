/* Reading an open view, whatever its kind. */
#include "view/view.h"

#include "base/file.h"
#include "base/util.h"

#include <stdlib.h>

#define COPY_SIZE (256 * KIB)

struct view *view_retain(struct view *view)
{
    refs_take(&view->refs);
    return view;
}

void view_release(struct view *view)
{
    if (view && refs_drop(&view->refs))
        view->ops->destroy(view);
}

static size_t clip(const struct view *view, uint64_t offset, size_t size)
{
    return min_u64(size, view->size - min_u64(offset, view->size));
}

ssize_t view_read(struct view *view, uint64_t offset, void *buffer, size_t size)
{
    size = clip(view, offset, size);
    return size > 0 ? view->ops->read(view, offset, buffer, size) : 0;
}

int view_point(struct view *view, uint64_t offset, size_t size, void *scratch,
               struct iovec out_parts[VIEW_MAX_PARTS])
{
    size = clip(view, offset, size);
    int count = 0;
    for (size_t done = 0, step; done < size; done += step) {
        const void *memory = NULL;
        step = size - done;
        if (view->ops->locate && count + 1 < VIEW_MAX_PARTS)
            step = view->ops->locate(view, offset + done, step, &memory);
        struct iovec *part = &out_parts[count++];
        *part = (struct iovec){memory ? (void *)memory : (char *)scratch + done, step};
        if (memory)
            continue;
        ssize_t got = view->ops->read(view, offset + done, part->iov_base, step);
        if (got < 0)
            return (int)got;
        part->iov_len = (size_t)got;
    }
    return count;
}

void view_prepare(struct view *view, uint64_t offset, size_t size)
{
    size = view->ops->locate && size >= BULK_READ ? clip(view, offset, size) : 0;
    for (size_t done = 0, step; done < size; done += step) {
        const void *memory = NULL;
        step = view->ops->locate(view, offset + done, size - done, &memory);
        if (memory)
            memory_populate(memory, step);
    }
}

int view_copy(struct view *view, view_sink_fn *sink, void *context)
{
    void *scratch = malloc(COPY_SIZE);
    if (!scratch)
        return error_no_memory();
    int rc = 0;
    for (uint64_t offset = 0, end = 0; rc == 0 && offset == end;) {
        struct iovec parts[VIEW_MAX_PARTS];
        int count = view_point(view, offset, COPY_SIZE, scratch, parts);
        rc = count < 0 ? count : 0;
        end = offset + COPY_SIZE;
        for (int i = 0; rc == 0 && i < count; i++) {
            rc = sink(context, parts[i].iov_base, parts[i].iov_len);
            offset += parts[i].iov_len;
        }
    }
    free(scratch);
    return rc;
}
