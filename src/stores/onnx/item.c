#include "stores/onnx/model.h"

#include "stores/damage.h"

/* The fields of SparseTensorProto. */
enum {
    SPARSE_VALUES = 1,
    SPARSE_INDICES = 2,
    SPARSE_DIMS = 3,
};

/* What the index keeps of a sparse tensor. */
struct sparse_item {
    struct onnx_values values, indices;
    int64_t count, index_count;
};

static int open_values(const struct index_item *item, npyfs_tensor **out_tensor)
{
    return onnx_values_open(item->extra, item->layout, item->input, out_tensor);
}

static int open_vector(const struct onnx_values *values, const struct dtype *dtype, int64_t count,
                       struct input *input, npyfs_tensor **out_tensor)
{
    struct layout layout;
    int rc = layout_init(&layout, dtype, 1, &count, false);
    return rc < 0 ? rc : onnx_values_open(values, &layout, input, out_tensor);
}

static int open_sparse(const struct index_item *item, npyfs_tensor **out_tensor)
{
    const struct sparse_item *sparse = item->extra;
    npyfs_tensor *values = NULL, *indices = NULL;
    int rc = open_vector(&sparse->values, item->layout->dtype, sparse->count, item->input, &values);
    if (rc == 0)
        rc = open_vector(&sparse->indices, dtype_of(DTYPE_INT64), sparse->index_count, item->input,
                         &indices);
    if (rc == 0)
        rc = onnx_sparse_open(item->layout, values, indices, out_tensor);
    npyfs_tensor_release(values);
    npyfs_tensor_release(indices);
    return rc;
}

/* Two nodes may have one name, and so their graphs one folder. */
static int make_name_unique(struct onnx_model *model)
{
    struct text *name = &model->name;
    size_t size = name->size;
    int taken = text_status(name);
    while (taken == 0 && (taken = index_has(model->index, name->data, name->size)) > 0) {
        text_truncate(name, size);
        text_add_format(name, "~%" PRIu64, ++model->repeats);
        taken = text_status(name);
    }
    return taken;
}

/* Lists an item whose reading ended with `rc`. `own_name` may be NULL. */
static int finish(struct onnx_model *model, int rc, const struct wire_range *own_name,
                  struct index_item *item)
{
    struct text *name = &model->name;
    size_t size = name->size;
    wire_string(&model->wire, own_name ? *own_name : (struct wire_range){0}, name);
    if (model->wire.status < 0)
        return model->wire.status;
    model->name_bytes += name->size;
    if (model->name_bytes > INDEX_MAX_BYTES)
        return error_index_too_long();
    if (rc == -ENOTSUP) {
        index_skip(model->index, name->data, name->size, "%s", npyfs_last_error());
        rc = 0;
    } else if (rc < 0) {
        rc = error_prefix(rc, "tensor %s", name->data);
    } else if ((rc = make_name_unique(model)) == 0) {
        item->name = name->data;
        item->name_size = name->size;
        rc = index_add(model->index, item);
    }
    text_truncate(name, size);
    return rc;
}

static int open_external(struct onnx_model *model, const struct onnx_tensor *tensor,
                         struct input **out_input)
{
    int rc = index_open_sibling(model->index, model->input, tensor->location.data, out_input);
    if (rc < 0 || tensor->values.range.end <= (*out_input)->size)
        return rc;
    rc = error_cut_short(*out_input, tensor->values.range.end);
    return error_prefix(rc, "%s", tensor->location.data);
}

static int add_dense(struct onnx_model *model, int rc, struct onnx_tensor *tensor, bool own_name)
{
    const struct onnx_values *values = &tensor->values;
    struct input *external = NULL;
    if (rc == 0 && tensor->location.data)
        rc = open_external(model, tensor, &external);
    struct index_item item = {.layout = &tensor->layout,
                              .input = external ? external : model->input,
                              .offset = values->range.at};
    if (values->encoding != ENCODED_RAW || values->bits) {
        item.open = open_values;
        item.extra = values;
        item.extra_size = sizeof *values;
    }
    rc = finish(model, rc, own_name ? &tensor->name : NULL, &item);
    input_release(external);
    onnx_tensor_deinit(tensor);
    return rc;
}

int onnx_add_tensor(struct onnx_model *model, struct wire_range message, bool own_name)
{
    struct onnx_tensor tensor = {0};
    return add_dense(model, onnx_tensor_read(&model->wire, message, &tensor), &tensor, own_name);
}

int onnx_add_list(struct onnx_model *model, struct wire_range attribute, uint32_t field,
                  enum onnx_type type, bool scalar)
{
    struct onnx_tensor tensor = {0};
    int rc = onnx_tensor_read_list(&model->wire, attribute, field, type, scalar, &tensor);
    return add_dense(model, rc, &tensor, false);
}

static int check_sparse(const struct onnx_tensor *values, const struct onnx_tensor *indices,
                        size_t rank)
{
    uint64_t count = values->layout.items, index_count = indices->layout.items;
    if (values->location.data || indices->location.data)
        return error_set(ENOTSUP, "found a sparse tensor with external data");
    if (indices->layout.dtype->id != DTYPE_INT64 ||
        (index_count != count && (rank == 0 || index_count != count * rank)))
        return error_set(EIO, "damaged: found the sparse indices %s for %" PRIu64 " values",
                         layout_describe(&indices->layout).text, count);
    return 0;
}

int onnx_add_sparse(struct onnx_model *model, struct wire_range message, bool own_name)
{
    struct wire *wire = &model->wire;
    struct wire_range parts[SPARSE_INDICES + 1] = {{0}};
    int64_t shape[NPYFS_MAX_RANK];
    size_t rank = 0;
    for (struct wire_field field; wire_next(wire, &message, &field);) {
        if (field.number == SPARSE_DIMS)
            onnx_read_dimensions(wire, field.bytes, shape, &rank);
        else if (field_holds(&field, SPARSE_VALUES) || field_holds(&field, SPARSE_INDICES))
            parts[field.number] = field.bytes;
    }

    struct onnx_tensor values = {0}, indices = {0};
    struct layout layout;
    int rc = onnx_tensor_read(wire, parts[SPARSE_VALUES], &values);
    if (rc == 0)
        rc = onnx_tensor_read(wire, parts[SPARSE_INDICES], &indices);
    if (rc == 0)
        rc = check_sparse(&values, &indices, rank);
    if (rc == 0)
        rc = layout_init(&layout, values.layout.dtype, rank, shape, false);
    struct sparse_item sparse = {values.values, indices.values, (int64_t)values.layout.items,
                                 (int64_t)indices.layout.items};
    struct index_item item = {.layout = &layout,
                              .input = model->input,
                              .open = open_sparse,
                              .extra = &sparse,
                              .extra_size = sizeof sparse};
    rc = finish(model, rc, own_name ? &values.name : NULL, &item);
    onnx_tensor_deinit(&values);
    onnx_tensor_deinit(&indices);
    return rc;
}
