/* npyfs import */
#include "base/util.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/plain.h"
#include "cli/progress.h"
#include "cli/selection.h"
#include "export/draft.h"
#include "export/npy_file.h"
#include "export/pending.h"
#include "npy/scan.h"
#include "provider/edit.h"
#include "provider/name.h"
#include "stores/damage.h"

#include <fcntl.h>
#include <inttypes.h>
#include <npyfs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PIECE_SIZE MIB

static const struct syntax syntax = {
    .operands = {"ARENA", "SOURCE"},
    .open_ended = true,
    .reads_source = true,
    .help =
        "Usage: npyfs import [OPTIONS] ARENA SOURCE [NAME...]\n"
        "\n"
        "Copies tensors into ARENA in one commit, with their stored types. ARENA is a folder,\n"
        "made if it is missing, or a writable mount.\n"
        "\n"
        "Where SOURCE is a .npy file, a pipe or - (stdin), the NAMEs name its arrays in order,\n"
        "and too few arrays is an error. Otherwise they select, and may be globs or folders.\n"
        "\n"
        "Text, or bare bytes from a .bin file or a pipe, go into one NAME, which may be a slice.\n"
        "A tensor that exists keeps its type and shape.\n"
        "\n"
        "Options:\n" SOURCE_OPTIONS_HELP "\n"
        "Examples:\n"
        "  seq 10 | npyfs import arena - x\n"
        "  npyfs import arena model.safetensors '*.weight'\n"
        "  npyfs array 4xf32=1,2,3,4 i64=7 | npyfs import arena - inputs/x inputs/step\n",
};

struct import {
    const char *arena_path;
    const char *source_path;
    char **names;
    size_t name_count;

    npyfs_provider *target;
    npyfs_txn *txn;
};

/* On a mount, a missing ARENA is a new folder: an arena's own files are no NPY. */
static int make_folder_on_mount(const char *path)
{
    struct path_ends ends;
    int rc = path_ends_init(&ends, path);
    if (rc == 0 && is_mount_folder(ends.folder) && mkdir(path, 0777) < 0 && errno != EEXIST)
        rc = error_from_errno("cannot make %s", path);
    path_ends_deinit(&ends);
    return rc;
}

static int open_target(struct import *import)
{
    int rc = make_folder_on_mount(import->arena_path);
    if (rc < 0)
        return rc;
    if (is_mount_folder(import->arena_path)) {
        rc = npyfs_provider_open(import->arena_path, NULL, &import->target);
    } else {
        npyfs_options options = {.struct_size = sizeof options, .flags = NPYFS_OPEN_CREATE};
        npyfs_arena *arena = NULL;
        rc = npyfs_arena_open(import->arena_path, &options, &arena);
        if (rc == 0)
            import->target = npyfs_provider_retain(npyfs_arena_provider(arena));
        npyfs_arena_close(arena);
    }
    return rc;
}

static int begin(struct import *import)
{
    int rc = open_target(import);
    return rc < 0 ? rc : npyfs_txn_begin(import->target, &import->txn);
}

static int put_selected(struct import *import, const struct selection *selection, size_t index)
{
    const char *name = selection->names[index];
    npyfs_tensor *tensor = NULL;
    npyfs_tensor *prepared = NULL;
    struct place place = {0};
    int rc = selection_load(selection, index, &tensor);
    if (rc == 0)
        rc = provider_find_target(import->target, name, &place);
    if (rc == 0)
        rc = draft_prepare(import->target, place.path, tensor, progress_add, &prepared);
    if (rc == 0)
        rc = npyfs_txn_put_tensor(import->txn, name, prepared);
    free(place.path);
    npyfs_tensor_release(prepared);
    npyfs_tensor_release(tensor);
    return rc < 0 ? error_prefix(rc, "cannot import %s", name) : 0;
}

static int put_metadata(struct import *import, npyfs_provider *source)
{
    char *json;
    int rc = npyfs_provider_metadata(source, &json);
    if (rc == 0)
        rc = npyfs_txn_set_metadata(import->txn, json);
    free(json);
    return rc;
}

static int import_selection(struct import *import)
{
    struct selection selection;
    int rc = selection_open(&selection, import->source_path);
    if (rc == 0)
        rc = selection_narrow(&selection, import->names, import->name_count, false);
    if (rc == 0)
        rc = begin(import);
    if (rc == 0)
        rc = put_metadata(import, selection.source);
    if (rc == 0)
        progress_start("importing", selection_work(&selection));
    for (size_t i = 0; rc == 0 && i < selection.count; i++)
        rc = put_selected(import, &selection, i);
    selection_close(&selection);
    return rc;
}

static int fill_draft(FILE *stream, npyfs_tensor *draft)
{
    uint64_t bytes = draft->layout.bytes;
    for (uint64_t offset = 0; offset < bytes; offset += PIECE_SIZE) {
        size_t size = min_u64(PIECE_SIZE, bytes - offset);
        size_t got = fread((char *)draft->data + offset, 1, size, stream);
        if (got < size && ferror(stream))
            return error_from_errno("cannot read");
        if (got < size)
            return npy_data_cut_short(&draft->layout, offset + got);
        progress_add(size);
    }
    return 0;
}

/* Reads the next array straight into arena memory. Returns 1, or 0 at the end of the stream. */
static int put_next(struct import *import, FILE *stream, const char *name)
{
    struct layout layout;
    int rc = npy_scan_stream(stream, &layout);
    if (rc <= 0)
        return rc;

    npyfs_tensor *draft = NULL;
    rc = edit_allocate(import->target, name, &layout, &draft);
    if (rc == 0)
        rc = fill_draft(stream, draft);
    if (rc == 0)
        rc = npyfs_txn_put_tensor(import->txn, name, draft);
    npyfs_tensor_release(draft);
    dtype_release(layout.dtype);
    return rc < 0 ? rc : 1;
}

static int expect_arrays(const struct import *import, uint64_t count)
{
    if (count >= max_u64(1, import->name_count))
        return 0;
    if (import->name_count == 0)
        return error_set(EINVAL, "found an empty stream, expected NPY");
    return error_set(EINVAL, "found %" PRIu64 " array%s, expected %zu: none is left for '%s'",
                     count, count == 1 ? "" : "s", import->name_count, import->names[count]);
}

static int put_stream(struct import *import, FILE *stream)
{
    bool named = import->name_count > 0;
    size_t count = 0;
    for (; !named || count < import->name_count; count++) {
        /* One commit holds them all in memory, and a pipe need never end. */
        if (count == INDEX_MAX_TENSORS && ungetc(getc(stream), stream) != EOF)
            return error_too_many_tensors();
        char number[24];
        snprintf(number, sizeof number, "%zu", count);
        int rc = put_next(import, stream, named ? import->names[count] : number);
        if (rc < 0)
            return error_prefix(rc, "array %zu", count);
        if (rc == 0)
            return expect_arrays(import, count);
    }
    if (getc(stream) != EOF)
        complain("%s: what follows '%s' has no name and is left out", import->source_path,
                 import->names[count - 1]);
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int refuse_twice_given(const struct import *import)
{
    size_t count = import->name_count;
    char **sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted)
        return error_no_memory();
    memcpy(sorted, import->names, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_names);
    int rc = 0;
    for (size_t i = 1; rc == 0 && i < count; i++) {
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            rc = error_set(EINVAL, "two arrays cannot both be named '%s'", sorted[i]);
    }
    free(sorted);
    return rc;
}

/* Finds what can be found before an arena is made. Gives the stream's size, or 0 if unknown. */
static int judge(const struct import *import, FILE *stream, uint64_t *out_size)
{
    if (isatty(fileno(stream)))
        return error_set(EINVAL, "found a terminal, expected NPY from a file or a pipe");
    int rc = refuse_twice_given(import);
    struct stat status;
    if (rc < 0 || stream == stdin || fstat(fileno(stream), &status) < 0 || !S_ISREG(status.st_mode))
        return rc;

    *out_size = (uint64_t)status.st_size;
    uint64_t count = 0;
    rc = npy_file_count(import->source_path, &count);
    return rc < 0 ? rc : expect_arrays(import, count);
}

static int import_arrays(struct import *import, FILE *stream)
{
    uint64_t size = 0;
    int rc = judge(import, stream, &size);
    if (rc == 0)
        rc = begin(import);
    progress_start("importing", size);
    return rc < 0 ? rc : put_stream(import, stream);
}

/* With no NAME, a file gives its own, and a pipe's tensor is named as its first array would be. */
static int import_plain(struct import *import, FILE *stream, bool is_file)
{
    const char *leaf = is_file ? path_leaf(import->source_path) : "0";
    char *stem = strndup(leaf, path_stem_size(leaf));
    struct plain plain = {0};
    int rc = stem ? plain_read(&plain, stream, import->source_path) : error_no_memory();
    if (rc == 0 && import->name_count > 1)
        rc = error_set(EINVAL, "found no NPY header, and so one tensor, expected %zu",
                       import->name_count);
    if (rc == 0 && access(import->arena_path, F_OK) < 0)
        rc = plain_check_as_new(&plain);
    if (rc == 0)
        rc = open_target(import);
    if (rc == 0)
        rc = plain_feed(&plain, import->target, import->name_count > 0 ? import->names[0] : stem);
    text_deinit(&plain.bytes);
    free(stem);
    return rc;
}

/* An empty stream and a terminal are left to be refused as NPY. */
static bool starts_plainly(FILE *stream)
{
    int first = isatty(fileno(stream)) ? EOF : ungetc(getc(stream), stream);
    return first != EOF && first != (unsigned char)NPY_MAGIC[0];
}

static int import_stream(struct import *import, bool is_plain_file)
{
    FILE *stream =
        strcmp(import->source_path, "-") == 0 ? stdin : fopen(import->source_path, "rbe");
    if (!stream)
        return error_from_errno("cannot open %s", import->source_path);
    if (stream == stdin)
        import->source_path = "stdin";

    int rc = is_plain_file || starts_plainly(stream) ? import_plain(import, stream, is_plain_file)
                                                     : import_arrays(import, stream);
    if (stream != stdin)
        fclose(stream);
    return rc < 0 ? error_prefix(rc, "cannot import %s", import->source_path) : 0;
}

/* An NPY file with no NAMEs is a source like any other, and gives its own. */
static bool is_stream(const struct import *import)
{
    struct stat status;
    if (strcmp(import->source_path, "-") == 0)
        return true;
    if (stat(import->source_path, &status) < 0 || S_ISDIR(status.st_mode))
        return false;
    if (!S_ISREG(status.st_mode))
        return true;

    char magic[NPY_MAGIC_SIZE];
    int fd = import->name_count > 0 ? open(import->source_path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    bool is_npy = file_read_at(fd, 0, magic, sizeof magic) == 0 &&
                  memcmp(magic, NPY_MAGIC, sizeof magic) == 0;
    close(fd);
    return is_npy;
}

int command_import(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    struct import import = {
        .arena_path = arguments.operands[0],
        .source_path = arguments.operands[1],
        .names = arguments.operands + 2,
        .name_count = arguments.count - 2,
    };
    bool stream = is_stream(&import), plain_file = !stream && plain_is_file(import.source_path);
    int rc = stream || plain_file ? import_stream(&import, plain_file) : import_selection(&import);
    if (rc == 0 && import.txn) {
        rc = npyfs_txn_commit(import.txn, NULL);
        import.txn = NULL;
    }
    int status = conclude(rc);
    npyfs_txn_abort(import.txn);
    npyfs_provider_release(import.target);
    return status;
}
