/* What torch.set_flush_denormal() does, and so does loading a library built with -ffast-math. */
#ifndef UNIT_FLUSH_H
#define UNIT_FLUSH_H

#include <stdbool.h>

/* Sets the mode of this thread, and returns the one before. Off x86-64 it only pretends to. */
static inline bool flush_subnormals(bool flush)
{
#ifdef __x86_64__
    unsigned others = __builtin_ia32_stmxcsr() & ~0x8040u;
    bool before = others != __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(flush ? others | 0x8040 : others);
    return before;
#else
    return !flush;
#endif
}

#endif
