/* The format is that of "The Write-Ahead Log" in SQLite's "Database File Format". */
#include "arena/log.h"

#include "arena/catalog.h"
#include "base/bytes.h"

/* The magic number of a log whose checksums take words as little-endian. */
#define MAGIC UINT32_C(0x377f0682)
#define MAX_REPAIR_TRIES 4

/* Places in the header, and in a frame. */
enum {
    HEADER_PAGE_SIZE = 8,
    HEADER_SALT = 16,
    HEADER_SUM = 24,
    HEADER_SIZE = 32,
    FRAME_PAGE_COUNT = 4, /* not 0 in the last frame of a commit */
    FRAME_SALT = 8,
    FRAME_SUM = 16,
    FRAME_PAGE = 24,
    FRAME_SIZE = FRAME_PAGE + CATALOG_PAGE,
};

struct sum {
    uint32_t first, second;
};

static uint32_t load_big(const unsigned char *bytes)
{
    return __builtin_bswap32(load_u32(bytes));
}

static struct sum load_sum(const unsigned char *bytes)
{
    return (struct sum){load_big(bytes), load_big(bytes + 4)};
}

static struct sum add_to_sum(struct sum sum, const unsigned char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += 8) {
        sum.first += load_u32(bytes + at) + sum.second;
        sum.second += load_u32(bytes + at + 4) + sum.first;
    }
    return sum;
}

static bool is_stored_at(struct sum sum, const unsigned char *bytes)
{
    return sum.first == load_big(bytes) && sum.second == load_big(bytes + 4);
}

static bool has_salt(const unsigned char *log, size_t frame_start)
{
    return load_u64(log + frame_start + FRAME_SALT) == load_u64(log + HEADER_SALT);
}

/* Judges the header, at 0, or a frame, whose checksum goes on from the one before it. */
static bool is_sound(const unsigned char *log, size_t start)
{
    if (start == 0)
        return load_big(log) == MAGIC && load_big(log + HEADER_PAGE_SIZE) == CATALOG_PAGE &&
               is_stored_at(add_to_sum((struct sum){0}, log, HEADER_SUM), log + HEADER_SUM);
    const unsigned char *frame = log + start;
    if (!has_salt(log, start) || load_big(frame) == 0)
        return false;
    struct sum sum =
        load_sum(start == HEADER_SIZE ? log + HEADER_SUM : frame - FRAME_SIZE + FRAME_SUM);
    sum = add_to_sum(add_to_sum(sum, frame, FRAME_SALT), frame + FRAME_PAGE, CATALOG_PAGE);
    return is_stored_at(sum, frame + FRAME_SUM);
}

static void flip(unsigned char *bytes, size_t bit)
{
    bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
}

/* The checksum is weak in the high bits of a word, so several flips may fit. Then none is taken. */
static bool mend(unsigned char *log, size_t start, size_t size)
{
    size_t fitting = 0, found = 0;
    for (size_t bit = 0; bit < 8 * size; bit++) {
        flip(log + start, bit);
        if (is_sound(log, start)) {
            fitting++;
            found = bit;
        }
        flip(log + start, bit);
    }
    if (fitting == 1)
        flip(log + start, found);
    return fitting == 1;
}

static bool accept(struct log *log, unsigned char *bytes, size_t start, size_t size, bool repair)
{
    if (is_sound(bytes, start))
        return true;
    bool mended = repair && log->repairs < MAX_REPAIR_TRIES && mend(bytes, start, size);
    log->repairs += mended;
    return mended;
}

static bool has_commit_from(const unsigned char *bytes, size_t size, size_t start)
{
    for (; start + FRAME_SIZE <= size; start += FRAME_SIZE)
        if (load_big(bytes + start + FRAME_PAGE_COUNT) != 0 && is_sound(bytes, start))
            return true;
    return false;
}

struct log log_scan(unsigned char *bytes, size_t size, bool repair)
{
    struct log log = {.bytes = bytes};
    if (size < HEADER_SIZE + FRAME_SIZE)
        return log;
    if (!accept(&log, bytes, 0, HEADER_SIZE, repair)) {
        log.broken = true;
        return log;
    }
    size_t start = HEADER_SIZE;
    for (; start + FRAME_SIZE <= size && accept(&log, bytes, start, FRAME_SIZE, repair);
         start += FRAME_SIZE) {
        uint32_t page_count = load_big(bytes + start + FRAME_PAGE_COUNT);
        if (page_count != 0) {
            log.page_count = page_count;
            log.frame_count = (start - HEADER_SIZE) / FRAME_SIZE + 1;
        }
    }
    log.broken = has_commit_from(bytes, size, start + FRAME_SIZE);
    return log;
}

const void *log_page(const struct log *log, size_t frame, uint64_t *out_number)
{
    const unsigned char *start = log->bytes + HEADER_SIZE + frame * FRAME_SIZE;
    *out_number = load_big(start) - 1;
    return start + FRAME_PAGE;
}
