#include "cli/print.h"

#include "cli/progress.h"
#include "export/json.h"
#include "provider/name.h"
#include "stores/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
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

void text_add_json_string(struct text *text, const char *string)
{
    struct text bytes = {0};
    name_to_bytes(string, &bytes);
    text_add_json(text, bytes_to_json(bytes.data, bytes.size), JSON_ENSURE_ASCII);
    text->failed |= bytes.failed;
    text_deinit(&bytes);
}

void text_add_json_identity(struct text *text, const char *name, const struct layout *layout)
{
    text_add_string(text, "\"name\": ");
    text_add_json_string(text, name);
    text_add_string(text, ", \"dtype\": ");
    text_add_json_string(text, dtype_label(layout->dtype));
    text_add_string(text, ", \"shape\": ");
    text_add_json_shape(text, layout);
    text_add_format(text, ", \"bytes\": %" PRIu64, layout->bytes);
}
