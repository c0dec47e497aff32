#include "source/load.h"

#include "base/util.h"
#include "npy/describe.h"
#include "source/scan.h"
#include "stores/distributed/ranks.h"
#include "stores/format.h"
#include "stores/hdf5/format.h"
#include "stores/text.h"

#include <string.h>

/*
 * The first probe that matches counts. A safetensors header may have a length that spells a zip
 * signature, and checkpoints and manifests are pickles too.
 */
static const struct format *const common_formats[] = {
    &format_npy,         &format_gguf,       &format_irpa,
    &format_safetensors, &format_zip,        &format_torch_legacy,
    &format_torch_tar,   &format_shard_list, NULL,
};

static const struct format *const other_formats[] = {
    &format_distributed, &format_pickle, &format_gzip, &format_hdf5, &format_onnx, NULL,
};

static const char *const advice[BYTES_KIND_COUNT] = {
    [BYTES_OTHER] =
        "npyfs reads safetensors, GGUF, PyTorch, NumPy and the others of npyfs-formats(7)",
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

static int read_head(const struct input *input, struct head *head)
{
    head->size = min_u64(input->size, sizeof head->bytes);
    return input_read(input, 0, head->bytes, head->size);
}

static const struct format *identify(const struct head *head, const struct format *const *formats)
{
    while (*formats && !(*formats)->probe(head->bytes, head->size))
        formats++;
    return *formats;
}

static int load_input(struct index *index, struct input *input, bool may_be_text)
{
    struct head head;
    int rc = read_head(input, &head);
    if (rc < 0)
        return rc;
    const struct format *format = identify(&head, common_formats);
    if (!format)
        format = identify(&head, other_formats);
    if (!format && hdf5_follows_user_block(input))
        format = &format_hdf5;
    if (!format && may_be_text && text_file_probe(input))
        format = &format_text;
    return format ? format->load(index, input) : refuse(&head);
}

/* What one rank of a distributed checkpoint saved looks like a whole store, and is not. */
static int load_named_input(struct index *index, struct input *input)
{
    const char *leaf = path_leaf(input->path);
    if (matches("*.distcp", leaf))
        return error_set(EINVAL,
                         "found one rank's part of a distributed checkpoint, expected all of it; "
                         "give its folder, %.*s",
                         (int)path_parent_size(input->path), input->path);
    if (matches(RANK_FILE_PATTERN, leaf) && rank_file_probe(input))
        index_note(index, "%s holds only one rank's chunks; give its folder for the whole tensors",
                   input->path);
    return load_input(index, input, true);
}

static int load_path(struct index *index, const char *path, bool named)
{
    struct input *input;
    int rc = index_open_file(index, path, &input);
    if (rc < 0)
        return rc;
    rc = named ? load_named_input(index, input) : load_input(index, input, false);
    input_release(input);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}

int load_file(struct index *index, const char *path)
{
    return load_path(index, path, true);
}

int load_found_file(struct index *index, const char *path)
{
    return load_path(index, path, false);
}

bool is_common_store_file(const char *path)
{
    struct input *input;
    struct head head;
    bool known = input_open(path, &input) == 0 && read_head(input, &head) == 0 &&
                 identify(&head, common_formats);
    input_release(input);
    return known;
}
