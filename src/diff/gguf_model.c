/* The names and the order of rows are those of convert_hf_to_gguf.py in llama.cpp. */
#include "diff/gguf_model.h"

#include "base/error.h"
#include "base/util.h"
#include "tensor/slice.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    bool interleaves;
} architectures[] = {
    {"llama", true},     {"smollm3", true}, {"granite", true},   {"qwen2", false},
    {"qwen2moe", false}, {"qwen3", false},  {"qwen3moe", false},
};

/* Without "model." and the final ".weight" or ".bias". A '#' stands for the number of an expert. */
struct module_name {
    const char *original;
    const char *gguf;
};

static const struct module_name outer_modules[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {NULL, NULL},
};

static const struct module_name layer_modules[] = {
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    /* Qwen's mixtures of experts. */
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.experts.#.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.#.up_proj", "ffn_up_exps"},
    {"mlp.experts.#.down_proj", "ffn_down_exps"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    /* Mixtral's. */
    {"block_sparse_moe.gate", "ffn_gate_inp"},
    {"block_sparse_moe.experts.#.w1", "ffn_gate_exps"},
    {"block_sparse_moe.experts.#.w3", "ffn_up_exps"},
    {"block_sparse_moe.experts.#.w2", "ffn_down_exps"},
    {NULL, NULL},
};

/* These two step over what they find. */
static bool take_prefix(const char **at, const char *prefix)
{
    bool found = strncmp(*at, prefix, strlen(prefix)) == 0;
    *at += found ? strlen(prefix) : 0;
    return found;
}

static bool take_number(const char **at, uint32_t *out_number)
{
    if (!isdigit((unsigned char)**at))
        return false;
    char *end = NULL;
    uint64_t number = strtoull(*at, &end, 10);
    *at = end;
    *out_number = (uint32_t)number;
    return number <= UINT32_MAX;
}

/* 0 if it is missing. A GGUF that was exported to safetensors has its numbers as strings. */
static uint32_t read_count(json_t *metadata, const char *architecture, const char *key)
{
    char full_key[64];
    snprintf(full_key, sizeof full_key, "%s.attention.%s", architecture, key);
    json_t *value = json_object_get(metadata, full_key);
    const char *digits = json_string_value(value);
    uint32_t count = 0;
    if (digits)
        return take_number(&digits, &count) ? count : 0;
    json_int_t number = json_integer_value(value);
    return number > 0 && number <= UINT32_MAX ? (uint32_t)number : 0;
}

static int read_heads(json_t *metadata, const char *architecture, struct gguf_model *model)
{
    model->query_heads = read_count(metadata, architecture, "head_count");
    model->key_heads = read_count(metadata, architecture, "head_count_kv");
    if (model->key_heads == 0)
        model->key_heads = model->query_heads;
    if (model->query_heads == 0)
        return error_set(EINVAL,
                         "the GGUF has no number as %s.attention.head_count, which is needed to "
                         "put q and k back in order",
                         architecture);
    return 1;
}

int gguf_model_read(npyfs_provider *source, struct gguf_model *out_model)
{
    *out_model = (struct gguf_model){0};
    json_t *metadata = NULL;
    int rc = provider_metadata(source, &metadata);
    const char *name = json_string_value(json_object_get(metadata, "general.architecture"));
    for (size_t i = 0; rc == 0 && name && i < COUNT_OF(architectures); i++) {
        if (strcmp(name, architectures[i].name) == 0)
            rc = architectures[i].interleaves ? read_heads(metadata, name, out_model) : 1;
    }
    json_decref(metadata);
    return rc;
}

/* What follows the module in `name`, if that is ".weight" or ".bias"; else NULL. */
static const char *match_module(const char *module, const char *name, struct gguf_origin *origin)
{
    *origin = (struct gguf_origin){0};
    for (; *module; module++) {
        if (*module == '#' ? !take_number(&name, &origin->expert) : *name++ != *module)
            return NULL;
        origin->is_expert |= *module == '#';
    }
    return strcmp(name, ".weight") == 0 || strcmp(name, ".bias") == 0 ? name : NULL;
}

bool gguf_model_convert(const struct gguf_model *model, const char *name,
                        struct gguf_name *out_name, struct gguf_origin *out_origin)
{
    char block[sizeof "blk.4294967295."] = "";
    take_prefix(&name, "model.");
    if (take_prefix(&name, "layers.")) {
        uint32_t layer = 0;
        if (!take_number(&name, &layer) || !take_prefix(&name, "."))
            return false;
        snprintf(block, sizeof block, "blk.%" PRIu32 ".", layer);
    }

    for (const struct module_name *module = *block ? layer_modules : outer_modules; module->gguf;
         module++) {
        const char *ending = match_module(module->original, name, out_origin);
        if (!ending)
            continue;
        snprintf(out_name->text, sizeof out_name->text, "%s%s%s", block, module->gguf, ending);
        if (strcmp(module->gguf, "attn_q") == 0)
            out_origin->heads = model->query_heads;
        if (strcmp(module->gguf, "attn_k") == 0)
            out_origin->heads = model->key_heads;
        return true;
    }
    return false;
}

/* Row i of a head's first half was stored as its row 2i, and of its second half as row 2i + 1. */
struct deinterleaved {
    npyfs_tensor tensor;
    npyfs_tensor *source;
    uint64_t head_rows;
    uint64_t row_bytes;
};

static int read_deinterleaved(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct deinterleaved *self = CONTAINER_OF(tensor, struct deinterleaved, tensor);
    uint64_t half = self->head_rows / 2;
    int rc = 0;
    for (size_t done = 0, part; rc == 0 && done < size; done += part) {
        uint64_t row = (offset + done) / self->row_bytes, skip = (offset + done) % self->row_bytes;
        uint64_t in_head = row % self->head_rows;
        uint64_t stored_row = row - in_head + in_head % half * 2 + in_head / half;
        part = min_u64(size - done, self->row_bytes - skip);
        rc = npyfs_tensor_read(self->source, stored_row * self->row_bytes + skip,
                               (char *)buffer + done, part);
    }
    return rc;
}

static void destroy_deinterleaved(npyfs_tensor *tensor)
{
    struct deinterleaved *self = CONTAINER_OF(tensor, struct deinterleaved, tensor);
    npyfs_tensor_release(self->source);
    free(self);
}

static int deinterleave(npyfs_tensor *tensor, uint32_t heads, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops ops = {.read = read_deinterleaved,
                                          .destroy = destroy_deinterleaved};
    const struct layout *layout = &tensor->layout;
    uint64_t rows = layout->rank > 0 ? (uint64_t)layout->shape[0] : 0;
    if (rows == 0 || rows % (2 * (uint64_t)heads) != 0 ||
        layout->items / rows % layout->dtype->block_items != 0)
        return error_set(
            EINVAL, "found %s, expected an even number of whole rows for each of %" PRIu32 " heads",
            layout_describe(layout).text, heads);

    struct deinterleaved *self = malloc(sizeof *self);
    int rc = self ? tensor_select(tensor, NULL, &self->source) : error_no_memory();
    if (rc < 0) {
        free(self);
        return rc;
    }
    tensor_init(&self->tensor, &ops, &self->source->layout);
    self->head_rows = rows / heads;
    self->row_bytes = self->source->layout.bytes / rows;
    *out_tensor = &self->tensor;
    return 0;
}

int gguf_restore(npyfs_tensor *tensor, struct gguf_origin origin, npyfs_tensor **out_tensor)
{
    *out_tensor = NULL;
    if (origin.heads > 0)
        return deinterleave(tensor, origin.heads, out_tensor);
    if (origin.is_expert) {
        char index[sizeof "[4294967295]"];
        snprintf(index, sizeof index, "[%" PRIu32 "]", origin.expert);
        return tensor_select(tensor, index, out_tensor);
    }
    *out_tensor = npyfs_tensor_retain(tensor);
    return 0;
}
