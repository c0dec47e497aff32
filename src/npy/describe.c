#include "npy/describe.h"

#include "base/text.h"
#include "base/util.h"

#include <string.h>
#include <strings.h>

#define HEAD_SIZE 512

struct description {
    enum bytes_kind kind;
    const char *phrase;
};

#define MAGIC(offset, bytes, kind, phrase)                                                         \
    {                                                                                              \
        offset, sizeof(bytes) - 1, bytes,                                                          \
        {                                                                                          \
            kind, phrase                                                                           \
        }                                                                                          \
    }

static const struct magic {
    size_t offset, size;
    const char *bytes;
    struct description description;
} magics[] = {
    MAGIC(0, "\x93NUMPY", BYTES_OTHER, "an NPY array"),
    MAGIC(0, "PK\3\4", BYTES_OTHER, "a zip archive, such as .npz or .pt"),
    MAGIC(0, "PK\5\6", BYTES_OTHER, "an empty zip archive"),
    MAGIC(0, "GGUF", BYTES_OTHER, "a GGUF file"),
    MAGIC(0, "IRPA", BYTES_OTHER, "an IREE parameter archive"),
    MAGIC(0, "lmgg", BYTES_GGML, "a GGML file, from before GGUF"),
    MAGIC(0, "fmgg", BYTES_GGML, "a GGML file, from before GGUF"),
    MAGIC(0, "tjgg", BYTES_GGML, "a GGML file, from before GGUF"),
    MAGIC(8, "{\"", BYTES_SAFETENSORS, "a safetensors file"),
    MAGIC(0, "\x80\2", BYTES_OTHER, "a Python pickle"),
    MAGIC(0, "\x80\3", BYTES_OTHER, "a Python pickle"),
    MAGIC(0, "\x80\4", BYTES_OTHER, "a Python pickle"),
    MAGIC(0, "\x80\5", BYTES_OTHER, "a Python pickle"),
    MAGIC(0, "\x89HDF\r\n", BYTES_FOREIGN_MODEL, "an HDF5 file"),
    MAGIC(4, "TFL3", BYTES_FOREIGN_MODEL, "a TensorFlow Lite model"),
    MAGIC(0, "PAR1", BYTES_OTHER, "a Parquet file"),
    MAGIC(0, "SQLite format 3", BYTES_OTHER, "an SQLite database"),
    MAGIC(0, "\x1f\x8b", BYTES_COMPRESSED, "gzip-compressed data"),
    MAGIC(4, "1AY&SY", BYTES_COMPRESSED, "bzip2-compressed data"),
    MAGIC(0, "\3757zXZ", BYTES_COMPRESSED, "xz-compressed data"),
    MAGIC(0, "\x28\xb5\x2f\xfd", BYTES_COMPRESSED, "zstd-compressed data"),
    MAGIC(257, "ustar", BYTES_TAR, "a tar archive"),
    MAGIC(0, "\177ELF", BYTES_OTHER, "a program"),
    MAGIC(0, "\x89PNG", BYTES_OTHER, "a PNG image"),
    MAGIC(0, "\xff\xd8\xff", BYTES_OTHER, "a JPEG image"),
};

/* The first that a text begins with counts, in any case and after any space. */
static const struct {
    const char *start;
    struct description description;
} openings[] = {
    {"version https://git-lfs", {BYTES_LFS_POINTER, "a Git LFS pointer"}},
    {"/annex/objects/", {BYTES_ANNEX_POINTER, "a git-annex pointer"}},
    {"<!doctype html", {BYTES_MARKUP, "an HTML page"}},
    {"<html", {BYTES_MARKUP, "an HTML page"}},
    {"<head", {BYTES_MARKUP, "an HTML page"}},
    {"<body", {BYTES_MARKUP, "an HTML page"}},
    {"<?xml", {BYTES_MARKUP, "an XML document"}},
    {"%PDF-", {BYTES_OTHER, "a PDF document"}},
    {"{", {BYTES_JSON, "JSON text"}},
};

static bool is_space(uint32_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_text(const char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t c;
        length = utf8_decode(bytes + at, size - at, &c);
        /* The head may end inside a character. */
        if (length == 0)
            return size == HEAD_SIZE && size - at < 4;
        if (c < ' ' && !is_space(c) && c != '\033')
            return false;
    }
    return true;
}

static struct description describe_text(const char *text, size_t size)
{
    size_t at = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (at < size && is_space((unsigned char)text[at]))
        at++;
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        size_t length = strlen(openings[i].start);
        if (length <= size - at && strncasecmp(text + at, openings[i].start, length) == 0)
            return openings[i].description;
    }
    return (struct description){BYTES_TEXT, "text"};
}

/* A protocol buffer whose first fields are a model's: a small version, then a name or a graph. */
static bool is_onnx(const uint8_t *head, size_t size)
{
    return size > 8 && head[0] == 0x08 && head[1] >= 3 && head[1] < 32 &&
           (head[2] == 0x12 || head[2] == 0x3a);
}

static struct description describe(const void *bytes, size_t size)
{
    const char *head = bytes;
    size = min_u64(size, HEAD_SIZE);
    if (size == 0)
        return (struct description){BYTES_EMPTY, "an empty file"};
    if (is_text(head, size))
        return describe_text(head, size);
    for (const struct magic *magic = magics; magic < magics + COUNT_OF(magics); magic++)
        if (range_fits(magic->offset, magic->size, size) &&
            memcmp(head + magic->offset, magic->bytes, magic->size) == 0)
            return magic->description;
    if (is_onnx((const uint8_t *)head, size))
        return (struct description){BYTES_FOREIGN_MODEL, "an ONNX model"};
    if (head[0] == '\0' && memcmp(head, head + 1, size - 1) == 0)
        return (struct description){BYTES_ZEROS, "a run of NUL bytes"};
    return (struct description){BYTES_OTHER, "binary data of an unknown kind"};
}

enum bytes_kind classify_bytes(const void *bytes, size_t size)
{
    return describe(bytes, size).kind;
}

const char *describe_bytes(const void *bytes, size_t size)
{
    return describe(bytes, size).phrase;
}
