#include "provider/waiter.h"

static _Thread_local const struct waiter *current;

const struct waiter *waiter_set(const struct waiter *waiter)
{
    const struct waiter *previous = current;
    current = waiter;
    return previous;
}

const struct waiter *waiter_get(void)
{
    return current;
}
