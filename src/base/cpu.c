#include "base/cpu.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <stdatomic.h>

bool cpu_has_avx2(void)
{
    /* The answer is kept, because under a hypervisor CPUID costs microseconds. */
    static atomic_int known = -1;
    if (known < 0) {
        unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
        known = __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
                (ecx & bit_F16C) && (ecx & bit_FMA);
    }
    return known;
}

#else

bool cpu_has_avx2(void)
{
    return false;
}

#endif
