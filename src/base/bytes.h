/* Little-endian integers at any alignment. */
#ifndef BASE_BYTES_H
#define BASE_BYTES_H

#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "npyfs needs a little-endian machine");

static inline uint16_t load_u16(const void *bytes)
{
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint32_t load_u32(const void *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint64_t load_u64(const void *bytes)
{
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline void store_u16(void *bytes, uint16_t value)
{
    memcpy(bytes, &value, sizeof value);
}

static inline void store_u32(void *bytes, uint32_t value)
{
    memcpy(bytes, &value, sizeof value);
}

static inline void store_u64(void *bytes, uint64_t value)
{
    memcpy(bytes, &value, sizeof value);
}

#endif
