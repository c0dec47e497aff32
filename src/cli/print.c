#include "cli/print.h"

#include "cli/progress.h"
#include "provider/name.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

int print_text(struct text *text)
{
    progress_hide();
    int rc = text_status(text);
    if (rc == 0 && text->size > 0 && fwrite(text->data, 1, text->size, stdout) < text->size)
        rc = error_from_errno("cannot write the output");
    text_truncate(text, 0);
    return rc;
}

int print_line(enum style style, const struct text *text)
{
    struct text line = {.failed = text && text->failed};
    text_add_styled(&line, style, text && text->data ? text->data : "");
    text_add_string(&line, "\n");
    int rc = print_text(&line);
    text_deinit(&line);
    return rc;
}

int print_flush(void)
{
    return fflush(stdout) == 0 ? 0 : error_from_errno("cannot write the output");
}

int print_finish(void)
{
    int rc = print_flush();
    struct statfs filesystem;
    if (rc < 0 || fstatfs(STDOUT_FILENO, &filesystem) < 0)
        return rc;
    /* Closing a copy does as well, and leaves stdout for the C library to close. */
    int copy = dup(STDOUT_FILENO);
    if (copy < 0 || close(copy) == 0)
        return 0;
    rc = error_from_errno("cannot save the output");
    if (filesystem.f_type != FUSE_SUPER_MAGIC)
        return rc;
    return error_set(-rc, "%s; a mount of npyfs gives the reason in its .errors",
                     npyfs_last_error());
}

bool print_is_piped(void)
{
    struct stat status;
    return fstat(STDOUT_FILENO, &status) < 0 || S_ISFIFO(status.st_mode);
}

int print_check_binary(void)
{
    if (isatty(STDOUT_FILENO))
        return error_set(EINVAL, "NPY is binary: redirect the output to a file or a pipe");
    return 0;
}

void text_add_name(struct text *text, const char *name)
{
    struct text bytes = {0};
    text_add(&bytes, "", 0);
    name_to_bytes(name, &bytes);
    for (size_t at = 0; !bytes.failed && at <= bytes.size; at += strlen(bytes.data + at) + 1) {
        if (at > 0)
            text_add_string(text, "\\x00");
        text_add_printable(text, bytes.data + at);
    }
    text->failed |= bytes.failed;
    text_deinit(&bytes);
}

void text_add_counted(struct text *text, uint64_t count, const char *noun)
{
    text_add_format(text, "%s %s%s", count_describe(count).text, noun, count == 1 ? "" : "s");
}
