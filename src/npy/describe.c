#include "npy/describe.h"

#include "base/text.h"
#include "base/util.h"

#include <string.h>
#include <strings.h>

#define HEAD_SIZE 512

#define MAGIC(offset, bytes, phrase)                                                               \
    {                                                                                              \
        offset, sizeof(bytes) - 1, bytes, phrase                                                   \
    }

static const struct magic {
    size_t offset, size;
    const char *bytes, *phrase;
} magics[] = {
    MAGIC(0, "\x93NUMPY", "an NPY array"),
    MAGIC(0, "PK\3\4", "a zip archive, such as .npz or .pt"),
    MAGIC(0, "PK\5\6", "an empty zip archive"),
    MAGIC(0, "GGUF", "a GGUF file"),
    MAGIC(0, "IRPA", "an IREE parameter archive"),
    MAGIC(0, "lmgg", "a GGML file, from before GGUF"),
    MAGIC(0, "fmgg", "a GGML file, from before GGUF"),
    MAGIC(0, "tjgg", "a GGML file, from before GGUF"),
    MAGIC(8, "{\"", "a safetensors file"),
    MAGIC(0, "\x80\2", "a Python pickle"),
    MAGIC(0, "\x80\3", "a Python pickle"),
    MAGIC(0, "\x80\4", "a Python pickle"),
    MAGIC(0, "\x80\5", "a Python pickle"),
    MAGIC(0, "\x89HDF\r\n", "an HDF5 file"),
    MAGIC(4, "TFL3", "a TensorFlow Lite model"),
    MAGIC(0, "PAR1", "a Parquet file"),
    MAGIC(0, "SQLite format 3", "an SQLite database"),
    MAGIC(0, "\x1f\x8b", "gzip-compressed data"),
    MAGIC(4, "1AY&SY", "bzip2-compressed data"),
    MAGIC(0, "\3757zXZ", "xz-compressed data"),
    MAGIC(0, "\x28\xb5\x2f\xfd", "zstd-compressed data"),
    MAGIC(257, "ustar", "a tar archive"),
    MAGIC(0, "\177ELF", "a program"),
    MAGIC(0, "\x89PNG", "a PNG image"),
    MAGIC(0, "\xff\xd8\xff", "a JPEG image"),
};

/* The first that a text begins with counts, in any case and after any space. */
static const struct {
    const char *start, *phrase;
} openings[] = {
    {"version https://git-lfs", "a Git LFS pointer"},
    {"/annex/objects/", "a git-annex pointer"},
    {"<!doctype html", "an HTML page"},
    {"<html", "an HTML page"},
    {"<head", "an HTML page"},
    {"<body", "an HTML page"},
    {"<?xml", "an XML document"},
    {"%PDF-", "a PDF document"},
    {"{", "JSON text"},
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

static const char *describe_text(const char *text, size_t size)
{
    size_t at = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (at < size && is_space((unsigned char)text[at]))
        at++;
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        size_t length = strlen(openings[i].start);
        if (length <= size - at && strncasecmp(text + at, openings[i].start, length) == 0)
            return openings[i].phrase;
    }
    return "text";
}

const char *describe_bytes(const void *bytes, size_t size)
{
    const char *head = bytes;
    size = min_u64(size, HEAD_SIZE);
    if (size == 0)
        return "an empty file";
    if (is_text(head, size))
        return describe_text(head, size);
    for (const struct magic *magic = magics; magic < magics + COUNT_OF(magics); magic++)
        if (range_fits(magic->offset, magic->size, size) &&
            memcmp(head + magic->offset, magic->bytes, magic->size) == 0)
            return magic->phrase;
    if (head[0] == '\0' && memcmp(head, head + 1, size - 1) == 0)
        return "a run of NUL bytes";
    return "binary data of an unknown kind";
}
