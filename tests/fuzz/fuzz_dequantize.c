/*
 * The first line of an input is a config.json. Each other line is a tensor, as "NAME TYPE SIZE...",
 * and then perhaps "=" and the bytes that it repeats. So a mutation always gives a whole store.
 */
#include "fuzz.h"

#include "base/util.h"
#include "compose/dequantize/provider.h"
#include "provider/name.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DATA_SIZE 65536

static struct text config_path;

static void remove_config(void)
{
    unlink(config_path.data);
}

/* Like the store itself, the config is a link to a memfd. */
static void write_config(const char *store, const char *text)
{
    static int fd = -1;
    if (fd < 0) {
        struct text target = {0};
        fd = memfd_create("config", MFD_CLOEXEC);
        text_add_format(&target, "/proc/self/fd/%d", fd);
        text_add_format(&config_path, "%.*sconfig.json", (int)(path_leaf(store) - store), store);
        fuzz_assert(fd >= 0 && symlink(target.data, config_path.data) == 0);
        atexit(remove_config);
        text_deinit(&target);
    }
    fuzz_assert(ftruncate(fd, 0) == 0 && file_write_at(fd, 0, text, strlen(text)) == 0);
}

struct part {
    const char *name;
    struct layout layout;
    uint64_t offset;
};

static bool read_part(char *line, struct part *part, struct text *data)
{
    char *words = strsep(&line, "=");
    part->name = strsep(&words, " ");
    const char *type = strsep(&words, " ");
    int64_t shape[8];
    size_t rank = 0;
    while (words && rank < COUNT_OF(shape))
        shape[rank++] = strtoll(strsep(&words, " "), NULL, 10);
    const struct dtype *dtype = NULL;
    bool good = type && dtype_parse(type, &dtype) == 0 && dtype->id != DTYPE_OTHER &&
                layout_init(&part->layout, dtype, rank, shape, false) == 0 &&
                part->layout.bytes <= DATA_SIZE - data->size;
    dtype_release(dtype);

    /* A dot stands for a NUL, which a line cannot hold. */
    const char *pattern = line && *line ? line : "\x3c\x01\x7f\x85\xf0";
    part->offset = data->size;
    for (size_t left = good ? part->layout.bytes : 0, size; left > 0; left -= size)
        text_add(data, pattern, size = min_u64(left, strlen(pattern)));
    for (size_t at = part->offset; pattern[0] != '{' && at < data->size; at++)
        data->data[at] = (char)(data->data[at] == '.' ? '\0' : data->data[at]);
    return good;
}

static void read_store(const char *config, const struct part *parts, size_t count,
                       const struct text *data)
{
    struct index *index;
    struct input *input;
    const char *path = fuzz_file((const uint8_t *)data->data, data->size);
    write_config(path, config);
    fuzz_assert(index_new(NULL, &index) == 0 && index_open_file(index, path, &input) == 0);
    for (const struct part *part = parts; part < parts + count; part++)
        index_add(index, &(struct index_item){.name = part->name,
                                              .name_size = strlen(part->name),
                                              .layout = &part->layout,
                                              .input = input,
                                              .offset = part->offset});
    char *example;
    fuzz_assert(dequantize_find_example(index_provider(index), &example) == 0);
    free(example);

    npyfs_provider *provider;
    int rc = dequantize_new(index_provider(index), &provider);
    fuzz_assert(rc != -ENOMEM && rc != -ERANGE);
    if (rc == 0)
        fuzz_read_provider(provider);
    npyfs_provider_release(provider);
    input_release(input);
    index_release(index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), *rest = text;
    const char *config = strsep(&rest, "\n");
    struct part parts[12];
    struct text bytes = {0};
    size_t count = 0;
    while (rest && count < COUNT_OF(parts))
        count += read_part(strsep(&rest, "\n"), &parts[count], &bytes);
    read_store(config, parts, count, &bytes);
    text_deinit(&bytes);
    free(text);
    return 0;
}
