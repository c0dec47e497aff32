/*
 * Results must not depend on how the program has set up its arithmetic: it may flush subnormal
 * numbers to zero, round another way, or trap. Threads take the mode of the one that starts them.
 */
#ifndef TENSOR_FLOAT_MODE_H
#define TENSOR_FLOAT_MODE_H

#include <fenv.h>

/* Gives this thread the default mode, and returns the one to restore. */
static inline fenv_t float_mode_reset(void)
{
    fenv_t saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void float_mode_restore(const fenv_t *saved)
{
    fesetenv(saved);
}

#endif
