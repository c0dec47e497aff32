/* What this processor can do, for choosing kernels at run time. */
#ifndef BASE_CPU_H
#define BASE_CPU_H

#include <stdbool.h>

/* Whether it runs code compiled for the target "avx2,f16c,fma". Always false off x86-64. */
bool cpu_has_avx2(void);

#endif
