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

#define DOWNLOAD_AGAIN "the download failed: check its address and your access, and try again"
#define CONVERT "convert it with the library that wrote it"

/* By words of what describe_bytes() says. The first that matches counts. */
static const struct {
    const char *words, *advice;
} remedies[] = {
    {"Git LFS", "run \"git lfs pull\" to fetch the real file"},
    {"git-annex", "run \"git annex get\" to fetch the real file"},
    {"HTML", DOWNLOAD_AGAIN},
    {"XML", DOWNLOAD_AGAIN},
    {"empty file", "it is a placeholder, or its download or copy failed; get it again"},
    {"NUL bytes", "it is a placeholder, or its download is unfinished; get it again"},
    {"compressed", "decompress it first"},
    {"tar archive", "unpack it first"},
    {"safetensors", "its header is damaged; download or copy it again"},
    {"JSON", "give the model's folder, or its *.safetensors.index.json"},
    {"text", "it may be a placeholder or a server's error message; get the real file"},
    {"pickle", "only pickles from torch.save can be read without running them"},
    {"GGML", "convert it to GGUF"},
    {"HDF5", CONVERT},
    {"TensorFlow", CONVERT},
    {"ONNX", CONVERT},
    {"", "npyfs reads safetensors, GGUF, IRPA, PyTorch, .npz and .npy files"},
};

struct head {
    uint8_t bytes[FORMAT_HEAD_SIZE];
    size_t size;
};

/* A protocol buffer whose first fields are a model's: a small version, then a name or a graph. */
static bool is_onnx(const struct head *head)
{
    const uint8_t *bytes = head->bytes;
    return head->size > 8 && bytes[0] == 0x08 && bytes[1] >= 3 && bytes[1] < 32 &&
           (bytes[2] == 0x12 || bytes[2] == 0x3a);
}

static int refuse(const struct head *head)
{
    const char *found = is_onnx(head) ? "an ONNX model" : describe_bytes(head->bytes, head->size);
    size_t i = 0;
    while (!strstr(found, remedies[i].words))
        i++;
    return error_set(EINVAL, "found %s, expected a file of tensors; %s", found, remedies[i].advice);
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

bool is_store_file(const char *path)
{
    struct input *input;
    const struct format *format;
    bool known = input_open(path, &input) == 0 && identify(input, &format) == 0;
    input_release(input);
    return known;
}
