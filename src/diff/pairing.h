/* Which tensor of one source is to be compared with which of another. */
#ifndef DIFF_PAIRING_H
#define DIFF_PAIRING_H

#include "diff/gguf_model.h"
#include "provider/roster.h"

enum side {
    SIDE_A,
    SIDE_B,
    SIDE_COUNT
};

struct pair {
    /* One may be NULL. */
    struct listed *listed[SIDE_COUNT];
    /* Where one side is a GGUF, what has to be undone of its converter's work. */
    struct gguf_origin origin;
    /* Unless NULL, only this slice of that side is compared. Borrowed. */
    const char *slices[SIDE_COUNT];
};

static inline bool pair_is_whole(const struct pair *pair)
{
    return pair->listed[SIDE_A] && pair->listed[SIDE_B];
}

enum pairing_rule {
    PAIRED_BY_NAME,
    /* Each source has one tensor. */
    PAIRED_ALONE,
    PAIRED_PAST_WRAPPERS,
    PAIRED_WITH_GGUF,
    /* No rule gave a pair. */
    PAIRED_NOTHING,
};

/* Starts as {0}. The caller lists both rosters, and may reorder or drop pairs. */
struct pairing {
    struct roster rosters[SIDE_COUNT];
    /* In B's order and then what only A has; but in A's if only that one is a computation's. */
    struct pair *pairs;
    size_t count;
    enum pairing_rule rule;
    /* For PAIRED_WITH_GGUF. */
    enum side gguf_side;
    /* The side whose order the pairs have. */
    enum side leading_side;
};

/* Lists a side again if it shows the parts of quantized layers, so that it shows their weights. */
int pairing_dequantize(struct pairing *pairing);

/*
 * Pairs by the first rule that finds any pair. `new_names` is NULL, or has what each name of A is
 * to be taken as, in A's order.
 */
int pairing_make(struct pairing *pairing, const struct roster *new_names);

/* Asks for the offers that the pairs need, and drops those that a job has no value for. */
int pairing_ask(struct pairing *pairing);

void pairing_deinit(struct pairing *pairing);

/* How many bytes at the start of a name are wrappers such as "module.". */
size_t wrapper_size(const char *name);

/* Adds the name that a pair has on a side where it has one. */
void pair_add_side_name(const struct pairing *pairing, const struct pair *pair, enum side side,
                        struct text *name);

/* Adds the name in B, or in A if it is only there, and that side's slice. */
void pair_add_name(const struct pairing *pairing, const struct pair *pair, struct text *name);

/* Gives the two tensors, or NULL for a side that has none. Release them also if it fails. */
int pair_load(const struct pairing *pairing, const struct pair *pair,
              npyfs_tensor *out_tensors[SIDE_COUNT]);

#endif
