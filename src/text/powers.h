/* Powers of ten to 128 bits, which both printing and parsing of floats multiply by. */
#ifndef TEXT_POWERS_H
#define TEXT_POWERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define POWER_MIN (-342)
#define POWER_MAX 324

struct wide {
    uint64_t high;
    uint64_t low;
};

/* These two are for power_of_ten(), which is asked for every number. */
extern _Atomic(const struct wide *) powers_table;
const struct wide *powers_make_table(void);

/* The leading 128 bits, rounded down, of a power from POWER_MIN to POWER_MAX. */
static inline struct wide power_of_ten(int power)
{
    const struct wide *table = atomic_load_explicit(&powers_table, memory_order_acquire);
    return (table ? table : powers_make_table())[power - POWER_MIN];
}

/* Whether those bits are all that the power has. */
static inline bool power_is_exact(int power)
{
    return power >= 0 && power <= 55;
}

/* The floor of the binary logarithm of 10 to the `power`. */
static inline int power_log2(int power)
{
    return (power * 1741647) >> 19;
}

static inline struct wide wide_product(uint64_t a, uint64_t b)
{
#ifdef __SIZEOF_INT128__
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    return (struct wide){(uint64_t)(product >> 64), (uint64_t)product};
#else
    uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32), other = a0 * b1 + (uint32_t)middle;
    return (struct wide){a1 * b1 + (middle >> 32) + (other >> 32), a * b};
#endif
}

/* The leading 128 bits of a product of 192. `out_rest` gets the others. */
static inline struct wide wide_scale(struct wide power, uint64_t factor, uint64_t *out_rest)
{
    struct wide upper = wide_product(power.high, factor), lower = wide_product(power.low, factor);
    uint64_t low = upper.low + lower.high;
    *out_rest = lower.low;
    return (struct wide){upper.high + (low < lower.high), low};
}

#endif
