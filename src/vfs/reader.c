#include "vfs/reader.h"

#include "base/util.h"

static int image_of(const struct reader *reader, uint64_t index, struct npy_image *image)
{
    npyfs_tensor *tensor;
    int rc = reader->content->ops->array(reader->content, index, &tensor);
    if (rc < 0)
        return rc;
    rc = npy_image_init(image, tensor, reader->view);
    npyfs_tensor_release(tensor);
    return rc;
}

int reader_init(struct reader *reader, struct content *content, enum npy_view view)
{
    *reader = (struct reader){
        .content = content_retain(content), .view = view, .size = content->entry.size[view]};
    if (content->entry.array_count == 0)
        return 0;
    npyfs_tensor *tensor;
    int rc = content->ops->array(content, 0, &tensor);
    if (rc != 0)
        return rc;
    rc = npy_image_init(&reader->first, tensor, view);
    reader->seekable = tensor->data && !content->entry.shared;
    npyfs_tensor_release(tensor);
    return rc;
}

void reader_deinit(struct reader *reader)
{
    npy_image_deinit(&reader->first);
    content_release(reader->content);
    *reader = (struct reader){0};
}

int reader_locate(const struct reader *reader, uint64_t offset, uint64_t *out_index,
                  uint64_t *out_start)
{
    *out_index = *out_start = 0;
    if (offset < reader->first.size)
        return 0;
    if (reader->content->entry.array_count < 2)
        return error_set(EIO, "found an array that is shorter than its file");
    return reader->content->ops->locate(reader->content, reader->view, offset, out_index,
                                        out_start);
}

int reader_copy(const struct reader *reader, uint64_t offset, void *buffer, size_t size)
{
    if (size == 0)
        return 0;
    if (range_fits(offset, size, reader->first.size))
        return npy_image_read(&reader->first, offset, buffer, size);

    uint64_t index, start;
    int rc = reader_locate(reader, offset, &index, &start);
    for (size_t done = 0; rc == 0 && done < size; index++) {
        struct npy_image image = {0};
        uint64_t at = offset + done - start;
        rc = image_of(reader, index, &image);
        if (rc == 0 && at >= image.size)
            rc = error_set(EIO, "found an array that is shorter than its place in the file");
        if (rc == 0) {
            size_t step = min_u64(size - done, image.size - at);
            rc = npy_image_read(&image, at, (char *)buffer + done, step);
            done += step;
            start += image.size;
        }
        npy_image_deinit(&image);
    }
    return rc;
}

int reader_point(const struct reader *reader, uint64_t offset, size_t size, void *scratch,
                 struct iovec out_parts[2])
{
    const struct npy_image *image = &reader->first;
    /* A store's bytes are copied, because only after that can its file be verified. */
    if (size == 0 || !range_fits(offset, size, image->size) || !tensor_memory(image->body)) {
        out_parts[0] = (struct iovec){scratch, size};
        out_parts[1] = (struct iovec){scratch, 0};
        return reader_copy(reader, offset, scratch, size);
    }
    size_t in_header = min_u64(offset, image->header.size);
    size_t from_header = min_u64(image->header.size - in_header, size);
    out_parts[0] = (struct iovec){image->header.data + in_header, from_header};
    out_parts[1] =
        (struct iovec){(char *)image->body->data + (offset - in_header), size - from_header};
    return 0;
}

/* How much of a range is worth getting ready: it is large, and lies in the first array's data. */
static size_t bulk_part(const struct reader *reader, uint64_t offset, size_t size)
{
    const struct npy_image *image = &reader->first;
    if (size < BULK_READ || offset < image->header.size || offset >= image->size)
        return 0;
    /* Reading the last byte verifies a checksum, and only a real request can report a failure. */
    return min_u64(size, image->size - offset - 1);
}

size_t reader_copyable_ahead(const struct reader *reader, uint64_t offset, size_t size)
{
    size = bulk_part(reader, offset, size);
    return size > 0 && reader->seekable && !tensor_memory(reader->first.body) ? size : 0;
}

void reader_map_ahead(const struct reader *reader, uint64_t offset, size_t size)
{
    size = bulk_part(reader, offset, size);
    char *memory = size > 0 ? tensor_memory(reader->first.body) : NULL;
    if (memory)
        memory_populate(memory + (offset - reader->first.header.size), size);
}
