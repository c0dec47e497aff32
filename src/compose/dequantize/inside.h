/* What provider.c, list.c and commit.c share. */
#ifndef COMPOSE_DEQUANTIZE_INSIDE_H
#define COMPOSE_DEQUANTIZE_INSIDE_H

#include "base/util.h"
#include "compose/dequantize/layer.h"
#include "compose/dequantize/provider.h"

struct dequantizer {
    npyfs_provider provider;
    npyfs_provider *stored;
    /* Shared with the frozen views and snapshots of this provider. */
    struct settings_cache *settings;
};

static inline struct dequantizer *dequantizer_of(npyfs_provider *provider)
{
    return CONTAINER_OF(provider, struct dequantizer, provider);
}

/* layer_read() of what is stored now, again and again while that changes. */
int dequantize_read_layer(const struct dequantizer *self, const char *path,
                          struct layer *out_layer);

/* Fails with `code` if the path is hidden as a part of a weight. */
int dequantize_check_shown(const struct dequantizer *self, const char *path, int code);

int dequantize_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                    void *context);
int dequantize_commit(npyfs_provider *provider, struct change *changes, size_t count,
                      uint64_t *out_version);

#endif
