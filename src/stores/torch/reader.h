/* Reads the bytes of pickles in order, from a file, from a compressed stream or from memory. */
#ifndef STORES_TORCH_READER_H
#define STORES_TORCH_READER_H

#include "stores/torch/value.h"
#include "stores/zip/member.h"

/* Real pickles deflate to about a tenth. Memory is linear in the file only with a limit on that. */
#define PICKLE_MAX_RATIO 32
#define PICKLE_ANY_RATIO_BYTES (1 << 20)

struct pickle_reader {
    /* Borrowed. NULL if the window holds all the bytes. */
    struct member *member;
    /* The caller may move both between pickles, within the member. */
    uint64_t at, end;
    /* How many more bytes may be read. Those that are skipped do not count. */
    uint64_t allowance;
    /* Whether long strings and bytes stay in the member, as values of the kind VALUE_BLOB. */
    bool skips_data;
    /* Unless NULL, gives the value that a persistent id stands for. */
    int (*resolve)(struct pickle_reader *reader, struct value id, struct value *out_value);

    const uint8_t *window;
    uint64_t window_at;
    size_t window_size;
    uint8_t *buffer;
};

/* The allowance for the pickles in a file of that size, whether or not they are compressed. */
uint64_t pickle_reader_allowance(uint64_t file_size);

/* Starts at the member's first byte, with the allowance of its file. */
void pickle_reader_init(struct pickle_reader *reader, struct member *member);
void pickle_reader_deinit(struct pickle_reader *reader);

/* These give -ENODATA if the bytes end first, and -EFBIG past the allowance. */

int pickle_reader_copy(struct pickle_reader *reader, void *buffer, uint64_t size);
int pickle_reader_skip(struct pickle_reader *reader, uint64_t size);

/* Gives bytes that last as long as the pool, or as the memory that the reader was given. */
int pickle_reader_keep(struct pickle_reader *reader, uint64_t size, struct pool *pool,
                       const char **out_bytes);

/* The number of bytes before the next newline. It does not move on. */
int pickle_reader_measure_line(struct pickle_reader *reader, size_t *out_size);

#endif
