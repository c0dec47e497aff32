/* The families of quantization: each makes a formula of a weight's parts. */
#ifndef COMPOSE_DEQUANTIZE_FAMILY_H
#define COMPOSE_DEQUANTIZE_FAMILY_H

#include "compose/dequantize/formula.h"
#include "compose/dequantize/parts.h"
#include "compose/dequantize/settings.h"

/* A weight that is being made sense of. */
struct reading {
    const struct layer_parts *parts;
    /* NULL if the model has none. */
    const json_t *settings;
    struct formula formula;
    /* The parts that were taken, and so are to be hidden. */
    role_set used;
};

struct family {
    /* Whether the parts are meant to be of this family, whole or not. */
    bool (*claims)(const struct reading *reading);
    int (*read)(struct reading *reading);
};

extern const struct family family_bitsandbytes_4bit, family_bitsandbytes_8bit;
extern const struct family family_gptq_or_awq;
extern const struct family family_packed, family_scaled, family_mxfp4, family_mlx;

/* What the families share. Their messages name the part. */

/* The layout of a part that is there. */
const struct layout *part_layout(const struct reading *reading, enum role role);

/* A part's type; DTYPE_OTHER if it is not there. */
enum dtype_id part_type(const struct reading *reading, enum role role);

/* Marks a part as used. Fails if it is missing or empty. */
int part_take(struct reading *reading, enum role role);

/* The same, and makes a grid of its items for a term of the formula. */
int part_take_grid(struct reading *reading, enum role role, enum term term);

/* The same for a part of `count` numbers, at most 256, and reads them. */
int part_take_numbers(struct reading *reading, enum role role, size_t count, float *out_numbers);

/* The error for a part that is not what the format describes. It is a macro as error_set() is. */
#define part_unexpected(...) (part_record_unexpected(__VA_ARGS__), -EINVAL)
void part_record_unexpected(const struct reading *reading, enum role role, const char *format, ...)
    PRINTF_LIKE(3);

/* Checks that a part is a matrix, or a stack of them, with the leading axes of the result. */
int part_expect_matrix(const struct reading *reading, enum role role, uint64_t rows,
                       uint64_t columns);

/* Checks the same of a part that holds codes as bits, and is of the type that they are packed in.
 */
int part_expect_packed(const struct reading *reading, enum role role, enum dtype_id type,
                       uint64_t rows, uint64_t columns);

/* Gives the result the shape of a part, but for its last axis. */
int reading_set_shape(struct reading *reading, enum role role, uint64_t columns);

/* The error for a family that needs settings, and has none. */
int error_no_settings(void);

/* An axis of a layout, counted from the last, which is 0. Axes that it lacks have one element. */
static inline uint64_t axis_from_end(const struct layout *layout, size_t axis)
{
    return axis < layout->rank ? (uint64_t)layout->shape[layout->rank - 1 - axis] : 1;
}

static inline uint64_t divide_up(uint64_t count, uint64_t divisor)
{
    return count / divisor + (count % divisor != 0);
}

/* How many words of 32 bits a stream of fields fills. */
static inline uint64_t words_for(uint64_t count, uint64_t bits)
{
    return count / 32 * bits + divide_up(count % 32 * bits, 32);
}

#endif
