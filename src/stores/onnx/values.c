#include "stores/onnx/values.h"

#include "base/bytes.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>

#define REPLACEMENT_CHARACTER 0xfffd

struct encoded {
    npyfs_tensor tensor;
    struct input *input;
    struct onnx_values values;
    /* What the fields hold. Threads may race to make it: a fork could leave a lock held. */
    _Atomic(uint8_t *) gathered;
};

uint64_t onnx_stored_size(const struct onnx_values *values, const struct layout *layout)
{
    uint64_t count = layout->items;
    return values->bits ? count / 8 * values->step + (count % 8 * values->step + 7) / 8
                        : layout->bytes;
}

/* The memory that is being filled. Its `size` goes on counting past its `room`. */
struct filling {
    uint8_t *bytes;
    uint64_t size, room;
};

/* Where the next bytes go; NULL if there are more than there should be. */
static uint8_t *advance(struct filling *filling, uint64_t size)
{
    bool fits = range_fits(filling->size, size, filling->room);
    filling->size += size;
    return fits ? filling->bytes + filling->size - size : NULL;
}

/* NumPy's strings have four bytes for each character. */
static void gather_string(struct wire *wire, struct wire_range bytes, uint8_t *out)
{
    struct text string = {0};
    wire_string(wire, bytes, &string);
    for (size_t at = 0; wire->status == 0 && at < string.size; out += 4) {
        uint32_t character;
        size_t size = utf8_decode(string.data + at, string.size - at, &character);
        store_u32(out, size ? character : REPLACEMENT_CHARACTER);
        at += size ? size : 1;
    }
    text_deinit(&string);
}

static void gather_field(struct wire *wire, const struct encoded *self, struct wire_range bytes,
                         struct filling *filling)
{
    uint64_t item_size = self->tensor.layout.dtype->block_bytes, value;
    uint8_t *out;
    if (self->values.encoding == ENCODED_VARINTS) {
        while (wire_varint(wire, &bytes, &value))
            if ((out = advance(filling, item_size)))
                memcpy(out, &value, item_size);
    } else if (self->values.encoding == ENCODED_FIXED) {
        if ((out = advance(filling, range_size(bytes))))
            wire_copy(wire, bytes, out);
    } else if ((out = advance(filling, item_size)) && range_size(bytes) <= item_size / 4) {
        gather_string(wire, bytes, out);
    }
}

static int gather(struct encoded *self)
{
    const struct layout *layout = &self->tensor.layout;
    struct filling filling = {.room = onnx_stored_size(&self->values, layout)};
    if (!(filling.bytes = calloc(1, filling.room + 1)))
        return error_no_memory();
    struct wire wire = {.input = self->input};
    struct wire_field field;
    for (struct wire_range rest = self->values.range; wire_next(&wire, &rest, &field);)
        if (field.number == self->values.field)
            gather_field(&wire, self, field.bytes, &filling);

    uint64_t unit = max_u64(layout->dtype->block_bytes, 1);
    if (wire.status == 0 && filling.size != filling.room)
        wire.status =
            error_set(EIO, "damaged: found %" PRIu64 " values, expected %" PRIu64 " for %s",
                      filling.size / unit, filling.room / unit, layout_describe(layout).text);
    uint8_t *none = NULL;
    if (wire.status < 0 || !atomic_compare_exchange_strong(&self->gathered, &none, filling.bytes))
        free(filling.bytes);
    return wire.status;
}

static int read_stored(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    struct encoded *self = CONTAINER_OF(tensor, struct encoded, tensor);
    if (self->values.encoding == ENCODED_RAW)
        return input_read(self->input, self->values.range.at + offset, buffer, size);
    int rc = atomic_load(&self->gathered) ? 0 : gather(self);
    if (rc == 0)
        memcpy(buffer, atomic_load(&self->gathered) + offset, size);
    return rc;
}

static int read_unpacked(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    const struct onnx_values *values = &CONTAINER_OF(tensor, struct encoded, tensor)->values;
    unsigned mask = (1u << values->bits) - 1;
    unsigned sign = tensor->layout.dtype->id == DTYPE_INT8 ? 1u << (values->bits - 1) : 0;
    uint8_t packed[32 * KIB + 2], *out = buffer;
    for (size_t count; size > 0; size -= count, offset += count) {
        count = min_u64(size, 32 * KIB);
        uint64_t bit = offset * values->step % 8, bytes = (bit + count * values->step + 7) / 8;
        int rc = read_stored(tensor, offset * values->step / 8, packed, bytes);
        if (rc < 0)
            return rc;
        packed[bytes] = 0;
        for (size_t i = 0; i < count; i++, bit += values->step)
            *out++ =
                (uint8_t)((((unsigned)load_u16(packed + bit / 8) >> bit % 8 & mask) ^ sign) - sign);
    }
    return 0;
}

static void destroy_encoded(npyfs_tensor *tensor)
{
    struct encoded *self = CONTAINER_OF(tensor, struct encoded, tensor);
    input_release(self->input);
    free(atomic_load(&self->gathered));
    free(self);
}

int onnx_values_open(const struct onnx_values *values, const struct layout *layout,
                     struct input *input, npyfs_tensor **out_tensor)
{
    static const struct tensor_ops whole = {.read = read_stored, .destroy = destroy_encoded};
    static const struct tensor_ops packed = {.read = read_unpacked, .destroy = destroy_encoded};
    struct encoded *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    tensor_init(&self->tensor, values->bits ? &packed : &whole, layout);
    self->input = input_retain(input);
    self->values = *values;
    *out_tensor = &self->tensor;
    return 0;
}
