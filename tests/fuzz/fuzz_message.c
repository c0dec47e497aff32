/* The messages between a job and its readers. One that parses must survive being written again. */
#include "fuzz.h"

#include "offer/message.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void destroy_copy(struct message_memory *memory)
{
    free((void *)memory->bytes);
}

static void write_and_read_again(const struct manifest *manifest)
{
    struct manifest *again;
    int fd = memfd_create("message", 0);
    fuzz_assert(message_write(fd, manifest, (struct message_header){0}) == 0);
    fuzz_assert(message_read(fd, NULL, &again) == 0 && again->count == manifest->count);
    for (size_t i = 0; i < manifest->count; i++) {
        const struct item *first = &manifest->items[i], *second = &again->items[i];
        fuzz_assert(strcmp(first->path, second->path) == 0 && first->flags == second->flags);
        fuzz_assert(!first->tensor ||
                    layout_equal(&first->tensor->layout, &second->tensor->layout));
    }
    manifest_release(again);
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* A copy of the exact size lets the sanitizer see any read past the end. */
    uint8_t *bytes = malloc(size ? size : 1);
    struct message_memory memory = {.bytes = memcpy(bytes, data, size), size, destroy_copy};
    refs_init(&memory.refs);
    struct manifest *manifest;
    if (message_parse(&memory, &manifest) == 0) {
        write_and_read_again(manifest);
        manifest_release(manifest);
    }
    fuzz_assert(refs_drop(&memory.refs));
    destroy_copy(&memory);
    return 0;
}
