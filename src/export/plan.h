/*
 * Where each byte of a safetensors, IRPA or GGUF file comes from. Such a file is a head, and then
 * tensors with zeros between them. A plan is made from types and shapes alone, and serves both to
 * write the file in order and to read any part of it.
 */
#ifndef EXPORT_PLAN_H
#define EXPORT_PLAN_H

#include "export/writer.h"

struct plan_piece {
    size_t item;
    /* From the start of the data. */
    uint64_t offset;
};

struct plan {
    struct text head;
    /* One for each of the job's items, by rising offset. */
    struct plan_piece *pieces;
    size_t count;
    uint64_t data_start;
    /* Up to the end of the last piece. */
    uint64_t data_size;
    uint64_t size;
};

/* For a job in one of the three formats. Call plan_deinit() also if this fails. */
int plan_init(struct plan *plan, const struct export_job *job);
void plan_deinit(struct plan *plan);

/* What is at an offset below the plan's size: the head, zeros, or a part of a tensor. */
struct plan_span {
    enum {
        SPAN_HEAD,
        SPAN_ZEROS,
        SPAN_TENSOR
    } kind;
    size_t item;
    /* Within the head or the tensor. */
    uint64_t offset;
    /* How many bytes of that kind follow; never 0. */
    uint64_t size;
};

struct plan_span plan_locate(const struct plan *plan, const struct export_job *job,
                             uint64_t offset);

/* Plans the job's file and writes it. */
writer_fn write_planned;

/* For the formats. Each places every item, builds the head, and sets `data_start` and `size`. */
typedef int planner_fn(struct plan *plan, const struct export_job *job);
planner_fn plan_gguf, plan_irpa, plan_safetensors;

/* Puts an item behind the others, at a multiple of a power of two. Returns its offset. */
uint64_t plan_place(struct plan *plan, const struct export_job *job, size_t item,
                    uint64_t alignment);

#endif
