/* Times as nanoseconds. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* Saturates outside the years 1678 to 2262. */
static inline int64_t clock_from_timespec(struct timespec time)
{
    if (time.tv_sec >= INT64_MAX / NS_PER_S)
        return INT64_MAX;
    if (time.tv_sec <= INT64_MIN / NS_PER_S)
        return INT64_MIN;
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static inline struct timespec clock_to_timespec(int64_t ns)
{
    struct timespec time = {.tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S};
    if (time.tv_nsec < 0) {
        time.tv_sec--;
        time.tv_nsec += NS_PER_S;
    }
    return time;
}

static inline int64_t clock_now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return clock_from_timespec(time);
}

#endif
