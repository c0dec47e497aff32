#include "source/load.h"

#include "base/util.h"
#include "npy/describe.h"
#include "stores/format.h"

#include <string.h>

/* A safetensors header may have a length that spells a zip signature, so its probe comes first. */
static const struct format *const formats[] = {
    &format_npy, &format_gguf,         &format_irpa,       &format_safetensors,
    &format_zip, &format_torch_legacy, &format_shard_list,
};

/* How many of them, from the start, are those of the first release. */
#define COMMON_FORMATS 7

static const char *const advice[BYTES_KIND_COUNT] = {
    [BYTES_OTHER] = "npyfs reads safetensors, GGUF, IRPA, PyTorch, .npz and .npy files",
    [BYTES_EMPTY] = "it is a placeholder, or its download or copy failed; get it again",
    [BYTES_ZEROS] = "it is a placeholder, or its download is unfinished; get it again",
    [BYTES_TEXT] = "it may be a placeholder or a server's error message; get the real file",
    [BYTES_JSON] = "give the model's folder, or its *.safetensors.index.json",
    [BYTES_MARKUP] = "the download failed: check its address and your access, and try again",
    [BYTES_LFS_POINTER] = "run \"git lfs pull\" to fetch the real file",
    [BYTES_ANNEX_POINTER] = "run \"git annex get\" to fetch the real file",
    [BYTES_COMPRESSED] = "decompress it first",
    [BYTES_TAR] = "unpack it first",
    [BYTES_SAFETENSORS] = "its header is damaged; download or copy it again",
    [BYTES_GGML] = "convert it to GGUF",
    [BYTES_FOREIGN_MODEL] = "convert it with the library that wrote it",
};

struct head {
    uint8_t bytes[FORMAT_HEAD_SIZE];
    size_t size;
};

static int refuse(const struct head *head)
{
    return error_set(EINVAL, "found %s, expected a file of tensors; %s",
                     describe_bytes(head->bytes, head->size),
                     advice[classify_bytes(head->bytes, head->size)]);
}

static int identify(const struct input *input, const struct format **out_format)
{
    struct head head = {.size = min_u64(input->size, sizeof head.bytes)};
    int rc = input_read(input, 0, head.bytes, head.size);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        *out_format = formats[i];
        if (formats[i]->probe(head.bytes, head.size))
            return 0;
    }
    return refuse(&head);
}

int load_file(struct index *index, const char *path)
{
    struct input *input;
    int rc = index_open_file(index, path, &input);
    if (rc < 0)
        return rc;
    const struct format *format;
    rc = identify(input, &format);
    if (rc == 0)
        rc = format->load(index, input);
    input_release(input);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}

bool is_common_store_file(const char *path)
{
    struct input *input;
    const struct format *format;
    bool known = input_open(path, &input) == 0 && identify(input, &format) == 0;
    input_release(input);
    for (size_t i = 0; known && i < COMMON_FORMATS; i++)
        if (formats[i] == format)
            return true;
    return false;
}
