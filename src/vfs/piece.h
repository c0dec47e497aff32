/* What the parts of a draft's implementation share. */
#ifndef VFS_PIECE_H
#define VFS_PIECE_H

#include "vfs/draft.h"

static inline uint64_t piece_data_start(const struct piece *piece)
{
    return piece->start + piece->header.size;
}

static inline uint64_t piece_end(const struct piece *piece)
{
    return piece_data_start(piece) + piece->tensor->layout.bytes;
}

/* What a commit stores. */
static inline npyfs_tensor *piece_stored(const struct piece *piece)
{
    return piece->narrow ? piece->narrow : piece->tensor;
}

/* Whether the draft shows this type as float32. */
bool draft_widens(const struct draft *draft, const struct dtype *dtype);

void piece_deinit(struct piece *piece);

/* Gives the piece memory that it may write, with the same bytes. */
int piece_make_own(struct draft *draft, struct piece *piece);

/* Makes a piece of the draft's bytes from `start` on. Gaps are left uninitialized. */
int piece_copy(struct draft *draft, uint64_t start, size_t header_size, const struct layout *layout,
               struct piece *out_piece);

/* The index of the first piece that ends after `offset`; `piece_count` if there is none. */
size_t pieces_find(const struct draft *draft, uint64_t offset);

/* Keeps the first `count`. */
void pieces_cut(struct draft *draft, size_t count);

/* Turns the arrays of the base that overlap a range into pieces, and drops those behind it. */
int pieces_unfold(struct draft *draft, uint64_t start, uint64_t end);

/* Copies the bytes of a range that are present, and leaves the buffer alone at the gaps. */
int pieces_read(const struct draft *draft, uint64_t offset, void *buffer, size_t size);

#endif
