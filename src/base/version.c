#include <npyfs/base.h>

const char *npyfs_version(void)
{
    return NPYFS_VERSION;
}
