#include "source/quantized.h"

#include "compose/dequantize/provider.h"
#include "index/index.h"

#include <stdlib.h>

/* Codes without their scales look like weights, so whoever gets them is told once. */
static int mention_quantization(npyfs_provider *stores, const char *path,
                                const npyfs_options *options)
{
    char *example = NULL;
    int rc = options->warn ? dequantize_find_example(stores, &example) : 0;
    if (!example)
        return rc;
    error_record(INDEX_NOTE
                 "%s is quantized, and weights such as %s show as their codes and scales; for "
                 "their values use --dequantize, -o dequantize or dequantize=True",
                 path, example);
    options->warn(options->warn_context, npyfs_last_error());
    free(example);
    return 0;
}

static void mention_unknown_method(npyfs_provider *dequantized, const char *path,
                                   const npyfs_options *options)
{
    char *method = options->warn ? dequantize_find_unknown_method(dequantized) : NULL;
    if (!method)
        return;
    error_record(INDEX_NOTE
                 "%s: npyfs does not know its quant_method, %s, so layers may show as their parts",
                 path, method);
    options->warn(options->warn_context, npyfs_last_error());
    free(method);
}

int show_weights(const char *path, const npyfs_options *options, npyfs_provider **provider)
{
    npyfs_provider *stored = *provider;
    *provider = NULL;
    int rc = 0;
    if (options->flags & NPYFS_OPEN_DEQUANTIZE) {
        if ((rc = dequantize_new(stored, provider)) == 0)
            mention_unknown_method(*provider, path, options);
    } else if ((rc = mention_quantization(stored, path, options)) == 0) {
        *provider = npyfs_provider_retain(stored);
    }
    npyfs_provider_release(stored);
    return rc < 0 ? error_prefix(rc, "%s", path) : 0;
}
