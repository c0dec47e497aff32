/*
 * A thread's memory for replies, and its reading ahead. While the kernel copies one reply out, the
 * client sleeps, so a helper can use that processor to get the next reply ready.
 */
#ifndef VFS_SCRATCH_H
#define VFS_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct handle;
struct vfs;

/* Only one thread may use it. It must be freed before the vfs that it has read from. */
struct scratch;

/* NULL if memory is short. Freeing accepts that. */
struct scratch *scratch_new(void);
void scratch_free(struct scratch *scratch);

/* Room for `size` bytes, or NULL. It lasts until the next call of this or of scratch_take(). */
void *scratch_memory(struct scratch *scratch, size_t size);

/* Says which range of a version is likely to be read next, and returns at once. */
void scratch_expect(struct scratch *scratch, struct vfs *vfs, struct handle *handle,
                    uint64_t offset, size_t size);

/*
 * The bytes of a range that was expected, for which it may have to wait; else NULL. They take the
 * place of the memory, and last as long.
 */
void *scratch_take(struct scratch *scratch, const struct handle *handle, uint64_t offset,
                   size_t size);

#endif
