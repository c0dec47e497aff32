#include "arena/windows.h"

#include <stddef.h>
#include <sys/mman.h>

static size_t bits_for(uint64_t size)
{
    size_t bits = WINDOWS_FIRST_BITS;
    while (bits < WINDOWS_LAST_BITS && (uint64_t)1 << bits < size)
        bits++;
    return bits;
}

char *windows_find(const struct windows *windows, uint64_t end)
{
    char *window = NULL;
    for (size_t bits = bits_for(end); !window && bits <= WINDOWS_LAST_BITS; bits++)
        window = windows->by_bits[bits];
    return window;
}

char *windows_reach(struct windows *windows, int fd, int protection, uint64_t end,
                    uint64_t file_size)
{
    char *window = windows_find(windows, end);
    if (window)
        return window;
    size_t bits = bits_for(file_size), size = (size_t)1 << bits;
    char *made = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (made == MAP_FAILED)
        return NULL;
    /* A core dump would give every hole a page. */
    madvise(made, size, MADV_DONTDUMP);
    if (atomic_compare_exchange_strong(&windows->by_bits[bits], &window, made))
        return made;
    munmap(made, size);
    return window;
}

void windows_forget_pages(struct windows *windows)
{
    for (size_t bits = WINDOWS_FIRST_BITS; bits <= WINDOWS_LAST_BITS; bits++)
        if (windows->by_bits[bits])
            madvise(windows->by_bits[bits], (size_t)1 << bits, MADV_DONTNEED);
}

void windows_deinit(struct windows *windows)
{
    for (size_t bits = WINDOWS_FIRST_BITS; bits <= WINDOWS_LAST_BITS; bits++)
        if (windows->by_bits[bits])
            munmap(windows->by_bits[bits], (size_t)1 << bits);
}
