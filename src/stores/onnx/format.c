/* ONNX: a walk through a model's graphs for their initializers and constants. See onnx-ml.proto. */
#include "stores/format.h"

#include "stores/damage.h"
#include "stores/json.h"
#include "stores/onnx/model.h"

#include <string.h>

#define MAX_GRAPH_DEPTH 24

/* clang-format off */
enum { MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7, MODEL_METADATA = 14,
       MODEL_TRAINING = 20, MODEL_FUNCTION = 25 };
enum { TRAINING_INITIALIZATION = 1, TRAINING_ALGORITHM = 2 };
enum { FUNCTION_NAME = 1, FUNCTION_NODE = 7, FUNCTION_DEFAULT = 11 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE_INITIALIZER = 15 };
enum { NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OPERATOR = 4, NODE_ATTRIBUTE = 5 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_FLOAT = 2, ATTRIBUTE_INT = 3, ATTRIBUTE_STRING = 4,
       ATTRIBUTE_TENSOR = 5, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_FLOATS = 7, ATTRIBUTE_INTS = 8,
       ATTRIBUTE_STRINGS = 9, ATTRIBUTE_TENSORS = 10, ATTRIBUTE_GRAPHS = 11,
       ATTRIBUTE_REFERENCE = 21, ATTRIBUTE_SPARSE = 22, ATTRIBUTE_SPARSES = 23 };
/* clang-format on */

/* The attributes in which a Constant may have its value, other than as a tensor. */
static const struct list_attribute {
    const char *name;
    uint32_t field;
    enum onnx_type type;
    bool scalar;
} list_attributes[] = {
    {"value_float", ATTRIBUTE_FLOAT, ONNX_FLOAT, true},
    {"value_floats", ATTRIBUTE_FLOATS, ONNX_FLOAT, false},
    {"value_int", ATTRIBUTE_INT, ONNX_INT64, true},
    {"value_ints", ATTRIBUTE_INTS, ONNX_INT64, false},
    {"value_string", ATTRIBUTE_STRING, ONNX_STRING, true},
    {"value_strings", ATTRIBUTE_STRINGS, ONNX_STRING, false},
};

/* The first field of that number that holds bytes. Where there is none, it ends at 0. */
static struct wire_range find_field(struct wire *wire, struct wire_range message, uint64_t number)
{
    for (struct wire_field field; wire_next(wire, &message, &field);)
        if (field_holds(&field, number))
            return field.bytes;
    return (struct wire_range){0};
}

static int read_graph(struct onnx_model *model, struct wire_range graph, int depth);

static int read_constant(struct onnx_model *model, struct wire_range node,
                         struct wire_range attribute)
{
    struct wire *wire = &model->wire;
    /* In a function, it may stand for a value that each caller gives. */
    if (find_field(wire, attribute, ATTRIBUTE_REFERENCE).end)
        return 0;
    wire_string(wire, find_field(wire, node, NODE_OUTPUT), &model->name);
    struct wire_range name = find_field(wire, attribute, ATTRIBUTE_NAME);
    for (const struct list_attribute *list = list_attributes;
         list < list_attributes + COUNT_OF(list_attributes); list++)
        if (wire_equals(wire, name, list->name))
            return onnx_add_list(model, attribute, list->field, list->type, list->scalar);
    struct wire_range sparse = find_field(wire, attribute, ATTRIBUTE_SPARSE);
    return sparse.end
               ? onnx_add_sparse(model, sparse, false)
               : onnx_add_tensor(model, find_field(wire, attribute, ATTRIBUTE_TENSOR), false);
}

/* Whatever tensors and graphs an attribute holds are named after it and its node. */
static int read_attribute(struct onnx_model *model, struct wire_range attribute, int depth)
{
    struct wire *wire = &model->wire;
    wire_string(wire, find_field(wire, attribute, ATTRIBUTE_NAME), &model->name);
    size_t size = model->name.size;
    uint64_t position = 0;
    int rc = 0;
    for (struct wire_field field; rc == 0 && wire_next(wire, &attribute, &field);) {
        uint64_t number = field.type == WIRE_BYTES ? field.number : 0;
        if (number == ATTRIBUTE_TENSORS || number == ATTRIBUTE_GRAPHS ||
            number == ATTRIBUTE_SPARSES)
            text_add_format(&model->name, "/%" PRIu64, position++);
        if (number == ATTRIBUTE_TENSOR || number == ATTRIBUTE_TENSORS) {
            rc = onnx_add_tensor(model, field.bytes, false);
        } else if (number == ATTRIBUTE_SPARSE || number == ATTRIBUTE_SPARSES) {
            rc = onnx_add_sparse(model, field.bytes, false);
        } else if (number == ATTRIBUTE_GRAPH || number == ATTRIBUTE_GRAPHS) {
            text_add(&model->name, "/", 1);
            rc = read_graph(model, field.bytes, depth + 1);
        }
        text_truncate(&model->name, size);
    }
    return rc;
}

/* `position` counts the nodes of its graph, for those that have no name. */
static int read_node(struct onnx_model *model, struct wire_range node, uint64_t position, int depth)
{
    struct wire *wire = &model->wire;
    struct wire_range operator_name = find_field(wire, node, NODE_OPERATOR),
                      name = find_field(wire, node, NODE_NAME);
    /* Its attribute is a tensor only in form: the one number that it fills its result with. */
    if (wire_equals(wire, operator_name, "ConstantOfShape"))
        return 0;
    if (wire_equals(wire, operator_name, "Constant"))
        return read_constant(model, node, find_field(wire, node, NODE_ATTRIBUTE));

    wire_string(wire, range_size(name) ? name : operator_name, &model->name);
    if (range_size(name) == 0)
        text_add_format(&model->name, "_%" PRIu64, position);
    text_add(&model->name, "/", 1);
    size_t size = model->name.size;
    int rc = 0;
    for (struct wire_field field; rc == 0 && wire_next(wire, &node, &field);) {
        if (field_holds(&field, NODE_ATTRIBUTE))
            rc = read_attribute(model, field.bytes, depth);
        text_truncate(&model->name, size);
    }
    return rc;
}

/* Reads a graph or a function. The two have their nodes in different fields. */
static int read_body(struct onnx_model *model, struct wire_range body, uint64_t node_field,
                     int depth)
{
    size_t size = model->name.size;
    uint64_t position = 0;
    int rc = 0;
    for (struct wire_field field; rc == 0 && wire_next(&model->wire, &body, &field);) {
        if (field_holds(&field, node_field))
            rc = read_node(model, field.bytes, position++, depth);
        else if (node_field == GRAPH_NODE && field_holds(&field, GRAPH_INITIALIZER))
            rc = onnx_add_tensor(model, field.bytes, true);
        else if (node_field == GRAPH_NODE && field_holds(&field, GRAPH_SPARSE_INITIALIZER))
            rc = onnx_add_sparse(model, field.bytes, true);
        else if (node_field == FUNCTION_NODE && field_holds(&field, FUNCTION_DEFAULT))
            rc = read_attribute(model, field.bytes, depth);
        text_truncate(&model->name, size);
    }
    return rc;
}

static int read_graph(struct onnx_model *model, struct wire_range graph, int depth)
{
    if (depth > MAX_GRAPH_DEPTH)
        return error_set(EFBIG, "found graphs nested deeper than the limit of %d", MAX_GRAPH_DEPTH);
    return read_body(model, graph, GRAPH_NODE, depth);
}

static int read_function(struct onnx_model *model, struct wire_range function)
{
    text_add_string(&model->name, "functions/");
    wire_string(&model->wire, find_field(&model->wire, function, FUNCTION_NAME), &model->name);
    text_add(&model->name, "/", 1);
    return read_body(model, function, FUNCTION_NODE, 0);
}

static int read_training(struct onnx_model *model, struct wire_range training)
{
    text_add_string(&model->name, "training_info/initialization/");
    int rc = read_graph(model, find_field(&model->wire, training, TRAINING_INITIALIZATION), 0);
    text_truncate(&model->name, 0);
    text_add_string(&model->name, "training_info/algorithm/");
    return rc < 0 ? rc
                  : read_graph(model, find_field(&model->wire, training, TRAINING_ALGORITHM), 0);
}

/* The key is the model's name so far. */
static int add_metadata(struct onnx_model *model, struct wire_range value)
{
    if (range_size(value) > WIRE_MAX_STRING) {
        index_note(model->index, "%s: the metadata %.200s is left out: it has more than %d bytes",
                   model->input->path, model->name.data, WIRE_MAX_STRING);
        return 0;
    }
    struct text string = {0};
    wire_string(&model->wire, value, &string);
    int rc = model->wire.status < 0 ? model->wire.status : text_status(&model->name);
    if (rc == 0 && string.size > 0)
        rc = add_json_member(index_metadata(model->index), model->name.data, model->name.size,
                             bytes_to_json(string.data, string.size));
    text_deinit(&string);
    return rc;
}

static int read_model_field(struct onnx_model *model, const struct wire_field *field)
{
    switch (field->type == WIRE_BYTES ? field->number : 0) {
    case MODEL_GRAPH:
        return read_graph(model, field->bytes, 0);
    case MODEL_FUNCTION:
        return read_function(model, field->bytes);
    case MODEL_TRAINING:
        return read_training(model, field->bytes);
    case MODEL_PRODUCER:
    case MODEL_PRODUCER_VERSION:
        text_add_string(&model->name,
                        field->number == MODEL_PRODUCER ? "producer_name" : "producer_version");
        return add_metadata(model, field->bytes);
    case MODEL_METADATA:
        wire_string(&model->wire, find_field(&model->wire, field->bytes, 1), &model->name);
        return add_metadata(model, find_field(&model->wire, field->bytes, 2));
    default:
        return 0;
    }
}

static int load(struct index *index, struct input *input)
{
    struct onnx_model model = {.index = index, .input = input, .wire.input = input};
    struct wire_range rest = {0, input->size};
    bool has_graph = false;
    int rc = 0;
    for (struct wire_field field; rc == 0 && wire_next(&model.wire, &rest, &field);) {
        has_graph |= field_holds(&field, MODEL_GRAPH);
        rc = read_model_field(&model, &field);
        text_truncate(&model.name, 0);
    }
    text_deinit(&model.name);
    if (rc == 0 && model.wire.status < 0)
        rc = error_prefix(model.wire.status, "ONNX model");
    if (rc == 0 && !has_graph)
        rc = error_set(EIO, "found an ONNX model with no graph; download or copy the file again");
    return rc;
}

/* There is no magic number. Writers put the fields in order: a small version, then one of seven. */
static bool probe(const uint8_t *head, size_t size)
{
    static const char next_tags[] = "\x12\x1a\x22\x28\x32\x3a\x42";
    return size > 3 && head[0] == 0x08 && head[1] > 0 && head[1] < 32 && head[2] &&
           strchr(next_tags, head[2]);
}

const struct format format_onnx = {.name = "ONNX", .probe = probe, .load = load};
