/* npyfs array */
#include "base/file.h"
#include "base/util.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/spec.h"
#include "npy/header.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A multiple of every element's size. */
#define PIECE_SIZE MIB

static const struct syntax syntax = {
    .operands = {"SPEC"},
    .open_ended = true,
    .help = "Usage: npyfs array SPEC...\n"
            "\n"
            "Writes an NPY array to stdout for each SPEC, which is one of IREE's literals:\n"
            "\n"
            "  2x2xf32=1,2,3,4  every value, in C order; spaces and brackets may split them too\n"
            "  4xi8=7           one value for all; with none, zeros\n"
            "  f64=1.5          a scalar\n"
            "  8xf32=@raw.bin   the little-endian bytes of a file; @- reads stdin\n"
            "\n"
            "Types: i1 (bool), i8 to i64, ui8 to ui64, f16, f32, f64, bf16, f8E4M3FN, f8E5M2 and\n"
            "their kin, or a name that 'npyfs ls' prints, such as complex64.\n"
            "\n"
            "Example:\n"
            "  npyfs array 2x2xf32=1,2,3,4 > x.npy\n",
};

static bool reads_stdin(const struct spec *spec)
{
    return spec->path && strcmp(spec->path, "-") == 0;
}

static int wrong_size(const struct spec *spec, const char *how, uint64_t found)
{
    return error_set(EINVAL, "%s: found %s%" PRIu64 " bytes, expected %" PRIu64 " for %s",
                     reads_stdin(spec) ? "stdin" : spec->path, how, found, spec->layout.bytes,
                     layout_describe(&spec->layout).text);
}

/* Finds what can be found before there is any output. */
static int check_file(const struct spec *spec)
{
    struct stat status;
    if (!spec->path || reads_stdin(spec))
        return 0;
    if (stat(spec->path, &status) < 0 || access(spec->path, R_OK) < 0)
        return error_from_errno("cannot open %s", spec->path);
    if (S_ISDIR(status.st_mode))
        return error_set(EISDIR, "%s: found a folder, expected a file", spec->path);
    if (S_ISREG(status.st_mode) && (uint64_t)status.st_size != spec->layout.bytes)
        return wrong_size(spec, "", (uint64_t)status.st_size);
    return 0;
}

static int write_piece(const void *bytes, size_t size)
{
    int rc = file_write(STDOUT_FILENO, bytes, size);
    return rc < 0 ? error_prefix(rc, "stdout") : progress_add(size);
}

static int write_values(const struct spec *spec, char *buffer)
{
    const struct text *values = &spec->values;
    uint64_t bytes = spec->layout.bytes;
    if (values->size == bytes)
        return write_piece(values->data, bytes);

    size_t size = min_u64(bytes, PIECE_SIZE);
    memset(buffer, 0, size);
    for (size_t at = 0; values->size > 0 && at < size; at += values->size)
        memcpy(buffer + at, values->data, values->size);
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && done < bytes; done += size)
        rc = write_piece(buffer, min_u64(size, bytes - done));
    return rc;
}

/* Too many bytes show before the last piece goes out, so that nobody gets a whole, wrong array. */
static int copy_stream(const struct spec *spec, FILE *stream, bool must_end, char *buffer)
{
    uint64_t bytes = spec->layout.bytes;
    uint64_t done = 0;
    int rc;
    do {
        size_t size = min_u64(PIECE_SIZE, bytes - done);
        size_t got = fread(buffer, 1, size, stream);
        done += got;
        if (ferror(stream))
            return error_from_errno("cannot read %s", spec->path);
        if (got < size)
            return wrong_size(spec, "", done);
        if (done == bytes && must_end && getc(stream) != EOF)
            return wrong_size(spec, "more than ", bytes);
        rc = write_piece(buffer, size);
    } while (rc == 0 && done < bytes);
    return rc;
}

static int write_file(const struct spec *spec, bool stdin_goes_on, char *buffer)
{
    FILE *stream = reads_stdin(spec) ? stdin : fopen(spec->path, "rbe");
    if (!stream)
        return error_from_errno("cannot open %s", spec->path);

    /* A device such as /dev/urandom has no end to meet. */
    struct stat status;
    bool endless = fstat(fileno(stream), &status) == 0 && S_ISCHR(status.st_mode);
    int rc = copy_stream(spec, stream, !endless && !(stream == stdin && stdin_goes_on), buffer);
    if (stream != stdin)
        fclose(stream);
    return rc;
}

static int write_arrays(const struct spec *specs, size_t count)
{
    size_t last_of_stdin = 0;
    for (size_t i = 0; i < count; i++) {
        int rc = check_file(&specs[i]);
        if (rc < 0)
            return rc;
        if (reads_stdin(&specs[i]))
            last_of_stdin = i;
    }

    char *buffer = malloc(PIECE_SIZE);
    struct text header = {0};
    int rc = buffer ? 0 : error_no_memory();
    for (size_t i = 0; rc == 0 && i < count; i++) {
        const struct spec *spec = &specs[i];
        progress_start("writing", spec->layout.bytes);
        text_truncate(&header, 0);
        rc = npy_header_write(&spec->layout, NPY_RAW, 0, &header);
        if (rc == 0)
            rc = write_piece(header.data, header.size);
        if (rc == 0)
            rc = spec->path ? write_file(spec, i < last_of_stdin, buffer)
                            : write_values(spec, buffer);
    }
    text_deinit(&header);
    free(buffer);
    return rc;
}

int command_array(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;
    struct spec *specs = calloc(arguments.count, sizeof *specs);
    if (!specs)
        return conclude(error_no_memory());

    int rc = 0;
    for (size_t i = 0; rc == 0 && i < arguments.count; i++) {
        const char *literal = arguments.operands[i];
        rc = spec_parse(literal, &specs[i]);
        if (rc < 0)
            rc = error_prefix(rc, "%.60s%s", literal, strlen(literal) > 60 ? "..." : "");
    }
    if (rc == 0)
        rc = print_check_binary();
    int status = rc == -EINVAL ? complain_of_usage(argv[0], "%s", npyfs_last_error())
                               : conclude(rc < 0 ? rc : write_arrays(specs, arguments.count));

    for (size_t i = 0; i < arguments.count; i++)
        spec_deinit(&specs[i]);
    free(specs);
    return status;
}
