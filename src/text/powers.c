/* The table is worked out at first use, from powers of five: the twos only move the point. */
#include "text/powers.h"

#include <pthread.h>
#include <stddef.h>

/* 5 to the 342 has 795 bits, so a quotient of this many still has more than 128. */
#define WORDS 32

/* The least significant word comes first. */
struct big {
    uint32_t words[WORDS];
};

static struct wide table[POWER_MAX - POWER_MIN + 1];
_Atomic(const struct wide *) powers_table;

static struct wide leading_bits(const struct big *number)
{
    int top = WORDS - 1;
    while (number->words[top] == 0)
        top--;
    int highest = top * 32 + 31 - __builtin_clz(number->words[top]);
    struct wide bits = {0};
    for (int at = highest; at > highest - 128; at--) {
        bits.high = bits.high << 1 | bits.low >> 63;
        bits.low = bits.low << 1 | (at < 0 ? 0 : number->words[at / 32] >> at % 32 & 1);
    }
    return bits;
}

static void multiply_by_five(struct big *number)
{
    uint64_t carry = 0;
    for (size_t i = 0; i < WORDS; i++, carry >>= 32) {
        carry += (uint64_t)number->words[i] * 5;
        number->words[i] = (uint32_t)carry;
    }
}

static void divide_by_five(struct big *number)
{
    uint64_t rest = 0;
    for (size_t i = WORDS; i-- > 0; rest %= 5) {
        rest = rest << 32 | number->words[i];
        number->words[i] = (uint32_t)(rest / 5);
    }
}

static void fill_table(void)
{
    struct big up = {.words[0] = 1}, down = {.words[WORDS - 1] = 1u << 31};
    for (int power = 0; power <= POWER_MAX; power++) {
        table[power - POWER_MIN] = leading_bits(&up);
        multiply_by_five(&up);
    }
    for (int power = -1; power >= POWER_MIN; power--) {
        divide_by_five(&down);
        table[power - POWER_MIN] = leading_bits(&down);
    }
}

const struct wide *powers_make_table(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_table);
    powers_table = table;
    return table;
}
