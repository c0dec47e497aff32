/*
 * What llama.cpp's converter does to a Hugging Face model of the Llama family or Qwen: it renames
 * the tensors, stacks those of the experts, and for Llama reorders the rows of q and k.
 */
#ifndef DIFF_GGUF_MODEL_H
#define DIFF_GGUF_MODEL_H

#include "provider/provider.h"

struct gguf_model {
    /* Both are 0 for an architecture whose rows keep their order. */
    uint32_t query_heads;
    uint32_t key_heads;
};

/* Returns 1 if the source's metadata is a GGUF's of a known architecture, else 0. */
int gguf_model_read(npyfs_provider *source, struct gguf_model *out_model);

/* How to get the original's tensor from the GGUF's. With all zeros they are the same. */
struct gguf_origin {
    /* Unless 0, the rows are those of this many heads, and each head's halves are interleaved. */
    uint32_t heads;
    bool is_expert;
    uint32_t expert;
};

struct gguf_name {
    char text[64];
};

/* Finds where the converter put the tensor with a Hugging Face name. False for an unknown name. */
bool gguf_model_convert(const struct gguf_model *model, const char *name,
                        struct gguf_name *out_name, struct gguf_origin *out_origin);

/* The original's tensor, made as it is read. -EINVAL or -ERANGE if the shape does not allow it. */
int gguf_restore(npyfs_tensor *tensor, struct gguf_origin origin, npyfs_tensor **out_tensor);

#endif
