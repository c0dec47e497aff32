/* What format.c, which walks a model's graphs, and item.c, which lists their tensors, share. */
#ifndef STORES_ONNX_MODEL_H
#define STORES_ONNX_MODEL_H

#include "index/index.h"
#include "stores/onnx/tensor.h"

struct onnx_model {
    struct index *index;
    struct input *input;
    struct wire wire;
    /* The folder of the graph that is being read, with its slash; then a tensor's whole name. */
    struct text name;
    uint64_t name_bytes; /* of all tensors so far */
    uint64_t repeats;    /* of names, so far */
};

/*
 * Each lists the tensor in a message, or leaves it out with a warning. With `own_name`, its name is
 * added to the model's for that time.
 */
int onnx_add_tensor(struct onnx_model *model, struct wire_range message, bool own_name);
int onnx_add_sparse(struct onnx_model *model, struct wire_range message, bool own_name);

/* The same for the arguments of onnx_tensor_read_list(). */
int onnx_add_list(struct onnx_model *model, struct wire_range attribute, uint32_t field,
                  enum onnx_type type, bool scalar);

#endif
