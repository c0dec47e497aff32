#include "stores/distributed/files.h"

#include "base/util.h"
#include "index/parts.h"
#include "stores/damage.h"
#include "stores/safetensors.h"
#include "stores/torch/archive.h"

#include <string.h>

struct data_file {
    uint32_t part;
    uint64_t size;
    /* The sum of its archives' sizes so far. Past its own size, some would be read twice. */
    uint64_t claimed;
    /* Nothing announces how the tensors are stored, so the first that is asked for tells. */
    enum {
        CHUNKS_UNKNOWN,
        CHUNKS_ARCHIVED,
        CHUNKS_DENSE
    } chunks;
};

struct dense {
    const struct dtype *dtype;
    uint64_t offset, size;
};

static int find_file(struct data_files *files, struct value path, struct data_file **out_file)
{
    struct value_text name = value_text(path);
    if (path.kind != VALUE_STRING || strlen(name.text) != path.size)
        return error_set(EIO, "damaged: expected the name of a file");
    int rc = map_add(&files->by_name, path.bytes, path.size, sizeof **out_file, out_file);
    if (rc <= 0)
        return rc;
    struct input *input;
    rc = index_open_part(files->index, files->manifest, name.text, &(*out_file)->part, &input);
    if (rc == 0)
        (*out_file)->size = input->size;
    input_release(input);
    return rc;
}

/* The file is watched now, so that the load is tried again when a copy of it has finished. */
static int cut_short(struct data_files *files, const struct data_file *file, uint64_t expected)
{
    struct input *input;
    int rc = parts_open(index_parts(files->index), file->part, &input);
    if (rc == 0 && (rc = index_watch(files->index, input)) == 0) {
        rc = error_cut_short(input, expected);
        error_record_prefix("%s", input->path);
    }
    input_release(input);
    return rc;
}

static int locate(struct data_files *files, struct value info, struct data_file **out_file,
                  struct piece *out_piece)
{
    struct value offset = value_field(info, "offset"), size = value_field(info, "length");
    struct value transform = value_item(value_field(info, "transform_descriptors"), 0);
    if (transform.kind != VALUE_ABSENT)
        return error_set(EINVAL,
                         "found data that went through the transform %s, expected it as it is; "
                         "save the checkpoint again without extensions",
                         value_text(transform).text);
    if (!value_is_size(offset) || !value_is_size(size))
        return error_set(EIO, "damaged: expected the offset and length of its data");
    int rc = find_file(files, value_field(info, "relative_path"), out_file);
    if (rc < 0)
        return rc;
    *out_piece = (struct piece){.part = (*out_file)->part,
                                .archived = true,
                                .offset = (uint64_t)offset.integer,
                                .size = (uint64_t)size.integer};
    if (!range_fits(out_piece->offset, out_piece->size, (*out_file)->size))
        return cut_short(files, *out_file, out_piece->offset + out_piece->size);
    return 0;
}

int files_locate(struct data_files *files, struct value info, struct piece *out_piece)
{
    struct data_file *file;
    int rc = locate(files, info, &file, out_piece);
    if (rc == 0 && (file->claimed += out_piece->size) > file->size)
        return error_set(EIO, "damaged: found values whose ranges of a file overlap");
    return rc;
}

static int spell_key(struct data_files *files, uint32_t part, const char *name, size_t name_size)
{
    text_truncate(&files->key, 0);
    text_add(&files->key, &part, sizeof part);
    text_add(&files->key, name, name_size);
    return text_status(&files->key);
}

struct scan {
    struct data_files *files;
    uint32_t part;
};

static int note_dense(void *context, const struct index_item *item)
{
    const struct scan *scan = context;
    struct data_files *files = scan->files;
    struct dense *dense = NULL;
    int rc = spell_key(files, scan->part, item->name, item->name_size);
    if (rc < 0)
        return rc;
    rc = map_add(&files->dense, files->key.data, files->key.size, sizeof *dense, &dense);
    if (rc > 0)
        *dense = (struct dense){item->layout->dtype, item->offset, item->layout->bytes};
    return rc < 0 ? rc : 0;
}

/* With safetensors, the offset of every tensor is that of the one header that they share. */
static int examine(struct data_files *files, struct data_file *file, uint64_t offset)
{
    uint8_t head[FORMAT_HEAD_SIZE];
    size_t size = min_u64(file->size - offset, sizeof head);
    struct input *input;
    int rc = parts_open(index_parts(files->index), file->part, &input);
    if (rc < 0)
        return rc;
    rc = input_read(input, offset, head, size);
    file->chunks = rc == 0 && format_safetensors.probe(head, size) ? CHUNKS_DENSE : CHUNKS_ARCHIVED;
    if (file->chunks == CHUNKS_DENSE)
        rc = safetensors_scan(files->index, input, offset, NULL, note_dense,
                              &(struct scan){files, file->part});
    else if (rc == 0 && !zip_probe(head, size))
        rc = error_set(EIO, "damaged: found %s at byte %" PRIu64 ", expected a chunk",
                       describe_bytes(head, size), offset);
    if (rc < 0)
        rc = error_prefix(rc, "%s", input->path);
    input_release(input);
    return rc;
}

int files_locate_chunk(struct data_files *files, struct value info, struct value name,
                       const struct layout *layout, struct piece *out_piece)
{
    struct data_file *file;
    int rc = locate(files, info, &file, out_piece);
    if (rc == 0 && file->chunks == CHUNKS_UNKNOWN)
        rc = examine(files, file, out_piece->offset);
    if (rc < 0 || file->chunks == CHUNKS_ARCHIVED ||
        (rc = spell_key(files, file->part, name.bytes, name.size)) < 0)
        return rc;
    const struct dense *dense = map_find(&files->dense, files->key.data, files->key.size);
    if (!dense || dense->dtype != layout->dtype || dense->size != layout->bytes)
        return error_set(EIO, "a chunk is missing: found no %s for it in %s",
                         layout_describe(layout).text,
                         value_text(value_field(info, "relative_path")).text);
    *out_piece = (struct piece){.part = file->part, .offset = dense->offset, .size = dense->size};
    return 0;
}

int files_load_value(struct data_files *files, struct piece piece, const char *name)
{
    struct input *input;
    int rc = parts_open(index_parts(files->index), piece.part, &input);
    if (rc < 0)
        return rc;
    rc = torch_archive_load_range(files->index, input, piece.offset, piece.size, name);
    /* A planner may store any bytes, and the tensors do not depend on them. */
    if (rc < 0 && !is_lack_of_resources(rc)) {
        index_warn(files->index, "%s: the value %s is left out: %s", input->path, name,
                   npyfs_last_error());
        rc = 0;
    }
    input_release(input);
    return rc;
}

void files_deinit(struct data_files *files)
{
    map_deinit(&files->by_name);
    map_deinit(&files->dense);
    text_deinit(&files->key);
}
