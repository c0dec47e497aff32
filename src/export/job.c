/* The tensors of an export, and the form that each takes in the output. */
#include "base/grow.h"
#include "base/util.h"
#include "export/writer.h"
#include "provider/name.h"
#include "provider/roster.h"
#include "stores/gguf.h"
#include "stores/irpa.h"
#include "stores/safetensors.h"
#include "tensor/cast.h"
#include "tensor/convert.h"
#include "tensor/widen.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Half of the range of an offset leaves the writers room for their headers and padding. */
#define MAX_TOTAL_BYTES (INT64_MAX / 2)

/* NPY has a form for every type, order and byte order. */
static bool is_made_of_npy(enum export_format format)
{
    return format == EXPORT_FOLDER || format == EXPORT_NPY || format == EXPORT_NPZ;
}

static bool format_holds(const struct export_job *job, const struct layout *stored,
                         const struct dtype *dtype)
{
    switch (job->format) {
    case EXPORT_IRPA:
        /* IREE itself keeps quantized tensors as bytes with no type. */
        return irpa_type_name(dtype->id) || (job->raw && !dtype_is_numpy(dtype));
    case EXPORT_GGUF:
        return gguf_type_number(dtype->id) >= 0 &&
               (stored->rank ? stored->shape[stored->rank - 1] : 1) % dtype->block_items == 0;
    default:
        return safetensors_type_name(dtype->id);
    }
}

/* ggml computes norms and biases in float32 alone, so a GGUF's vectors keep their type. */
static bool is_rounded(const struct export_job *job, const struct layout *stored)
{
    return job->dtype && cast_reads(stored->dtype) &&
           !(job->format == EXPORT_GGUF && stored->rank < 2);
}

static int choose_layout(const struct export_job *job, const struct layout *stored,
                         struct layout *out_layout)
{
    const struct dtype *dtype = is_rounded(job, stored) ? job->dtype : stored->dtype;
    const struct dtype *float32 = dtype_of(DTYPE_FLOAT32);
    bool may_widen = !job->raw && dtype_widens(dtype);
    if (is_made_of_npy(job->format))
        return layout_init(out_layout, may_widen ? float32 : dtype, stored->rank, stored->shape,
                           stored->fortran);
    if (format_holds(job, stored, dtype))
        return layout_init(out_layout, dtype_of(dtype->id), stored->rank, stored->shape, false);
    if (may_widen)
        return layout_init(out_layout, float32, stored->rank, stored->shape, false);
    return error_set(EINVAL, "%s cannot hold %s; %s", export_suffix(job->format) + 1,
                     dtype_label(dtype),
                     dtype_widens(dtype) ? "without --raw it is widened to float32"
                                         : "leave it out, or export to .npz or a folder");
}

/* The item, its shape and its names are one block. Returns NULL without memory. */
static struct export_item *item_new(const char *name, const char *title,
                                    const struct layout *layout)
{
    size_t shape_size = layout->rank * sizeof *layout->shape;
    size_t name_size = strlen(name) + 1;
    size_t title_size = title == name ? 0 : strlen(title) + 1;
    struct export_item *item = malloc(sizeof *item + shape_size + name_size + title_size);
    if (!item)
        return NULL;
    char *strings = (char *)item->shape + shape_size;
    item->name = memcpy(strings, name, name_size);
    item->title = title_size ? memcpy(strings + name_size, title, title_size) : item->name;
    atomic_init(&item->overflows, 0);
    item->dtype = dtype_retain(layout->dtype);
    item->bytes = layout->bytes;
    item->fortran = layout->fortran;
    item->rank = layout->rank;
    memcpy(item->shape, layout->shape, shape_size);
    return item;
}

int export_add(struct export_job *job, const char *name, const char *title,
               const struct layout *stored)
{
    struct layout layout;
    int rc = choose_layout(job, stored, &layout);
    if (rc != 0)
        return error_prefix(rc, "%s", name);
    if (layout.bytes > MAX_TOTAL_BYTES - job->bytes)
        return error_set(EFBIG, "the tensors hold more bytes than a file can");
    rc = grow(&job->items, &job->capacity, job->count + 1);
    if (rc < 0)
        return rc;
    if (!(job->items[job->count] = item_new(name, title, &layout)))
        return error_no_memory();
    job->count++;
    job->bytes += layout.bytes;
    return 0;
}

void export_job_deinit(struct export_job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        dtype_release(job->items[i]->dtype);
        free(job->items[i]);
    }
    free(job->items);
    job->items = NULL;
    job->count = job->capacity = 0;
}

static int by_title(const void *a, const void *b)
{
    return strcmp((*(struct export_item *const *)a)->title,
                  (*(struct export_item *const *)b)->title);
}

int export_check_titles(const struct export_job *job)
{
    struct export_item **sorted = calloc(job->count + 1, sizeof(struct export_item *));
    if (!sorted)
        return error_no_memory();
    for (size_t i = 0; i < job->count; i++)
        sorted[i] = job->items[i];
    qsort(sorted, job->count, sizeof(struct export_item *), by_title);
    int rc = 0;
    for (size_t i = 1; rc == 0 && i < job->count; i++) {
        if (by_title(&sorted[i - 1], &sorted[i]) == 0)
            rc = error_set(EEXIST, "both %s and %s would be named %s", sorted[i - 1]->name,
                           sorted[i]->name, sorted[i]->title);
    }
    free(sorted);
    return rc;
}

static int convert_item(const struct export_job *job, struct export_item *item,
                        npyfs_tensor *stored, npyfs_tensor **out_tensor)
{
    struct layout layout;
    int rc = layout_init(&layout, item->dtype, item->rank, item->shape, item->fortran);
    if (rc < 0 || !is_rounded(job, &stored->layout))
        return rc < 0 ? rc : convert_tensor(stored, &layout, out_tensor);

    npyfs_tensor *rounded;
    rc = cast_tensor(stored, job->dtype, &item->overflows, &rounded);
    if (rc == 0)
        rc = convert_tensor(rounded, &layout, out_tensor);
    npyfs_tensor_release(rounded);
    return rc;
}

int export_load(const struct export_job *job, size_t index, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    struct export_item *item = job->items[index];
    npyfs_tensor *stored = NULL;
    int rc = provider_load_sliced(job->source, item->name, &stored);
    if (rc < 0)
        return rc;
    rc = convert_item(job, item, stored, out_tensor);
    npyfs_tensor_release(stored);
    return rc == 0 ? 0 : error_prefix(rc, "%s", item->name);
}

int export_load_file(const struct export_job *job, size_t index, struct text *path,
                     npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    text_truncate(path, 0);
    int rc = name_to_path(export_title(job, index), path);
    if (rc >= 0)
        rc = text_status(path);
    return rc < 0 ? rc : export_load(job, index, out_tensor);
}

void export_notice(const struct export_job *job, const char *format, ...)
{
    if (!job->notice)
        return;
    char message[ERROR_MESSAGE_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    job->notice(job->notice_context, message);
}
