/* The public calls for offers. */
#include "arena/handle.h"
#include "offer/server.h"

#include <npyfs/offer.h>

int npyfs_arena_offer_tensor(npyfs_arena *arena, const char *name, npyfs_tensor *tensor)
{
    if (!tensor)
        return error_set(EINVAL, "tensor %s: found NULL, expected a tensor", name ? name : "NULL");
    int rc = provider_writable(npyfs_arena_provider(arena), "");
    return rc < 0 ? rc : server_offer(arena->server, name, tensor);
}

int npyfs_arena_offer(npyfs_arena *arena, const char *name, const npyfs_array *array)
{
    npyfs_tensor *tensor;
    int rc = npyfs_tensor_wrap(array, 0, NULL, NULL, &tensor);
    if (rc < 0)
        return error_prefix(rc, "tensor %s", name ? name : "NULL");
    rc = npyfs_arena_offer_tensor(arena, name, tensor);
    npyfs_tensor_release(tensor);
    return rc;
}

int npyfs_arena_withdraw(npyfs_arena *arena, const char *name)
{
    return server_withdraw(arena->server, name);
}

int npyfs_arena_serve(npyfs_arena *arena)
{
    return server_serve(arena->server);
}
