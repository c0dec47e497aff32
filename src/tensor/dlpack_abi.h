/*
 * DLPack's binary interface, which is fixed for major version 1. It is spelled out here because
 * distributions ship headers that lack the versioned wrapper, bool and the small floats.
 */
#ifndef TENSOR_DLPACK_ABI_H
#define TENSOR_DLPACK_ABI_H

#include <stdint.h>

enum {
    DL_MAJOR = 1,
    DL_MINOR = 1
};

/* The devices whose memory the processor can address. */
enum {
    DL_CPU = 1,
    DL_CUDA_HOST = 3,
    DL_ROCM_HOST = 11,
    DL_CUDA_MANAGED = 13
};

enum {
    DL_READ_ONLY = 1 << 0,
    DL_PADDED = 1 << 2
};

struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
};

struct dl_legacy {
    struct dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
};

struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

#endif
