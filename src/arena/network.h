/* Filesystems that several hosts can mount. Mappings are not shared among those, as leases need. */
#ifndef ARENA_NETWORK_H
#define ARENA_NETWORK_H

#include <stddef.h>
#include <stdint.h>

/* The name of such a filesystem, by the f_type of statfs(2); NULL for any other. */
static inline const char *network_filesystem(uint32_t type)
{
    switch (type) {
    case 0x6969:
        return "NFS";
    case 0x517b:
    case 0xfe534d42:
    case 0xff534d42:
        return "SMB";
    case 0x00c36400:
        return "CephFS";
    case 0x0bd00bd0:
        return "Lustre";
    case 0x47504653:
        return "GPFS";
    case 0x19830326:
        return "BeeGFS";
    case 0x5346414f:
    case 0x6b414653:
        return "AFS";
    case 0x01021997:
        return "9P";
    case 0x01161970:
        return "GFS2";
    case 0x7461636f:
        return "OCFS2";
    default:
        return NULL;
    }
}

#endif
