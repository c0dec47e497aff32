#include "stores/zip/member.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "stores/zip/inflater.h"

#include <inttypes.h>
#include <stdlib.h>

int extent_check_crc(const struct extent *extent, uint32_t crc)
{
    if (crc == extent->crc)
        return 0;
    return error_set(EIO, "damaged: found CRC %08" PRIx32 ", expected %08" PRIx32, crc,
                     extent->crc);
}

void member_init(struct member *member, struct input *input, const struct extent *extent)
{
    member->input = input_retain(input);
    member->extent = *extent;
    atomic_init(&member->inflater, NULL);
}

/* The inflater of a shared stream, between one member's end and the next one's first read. */
struct spare {
    struct inflater *inflater;
    struct stat status;
    struct extent extent;
};

/* The latest of the process. Whoever takes it out owns it. */
static _Atomic(struct spare *) latest_spare;

static void replace_spare(struct spare *spare)
{
    struct spare *old = atomic_exchange(&latest_spare, spare);
    if (old)
        inflater_free(old->inflater);
    free(old);
}

static bool is_spare_of(const struct spare *spare, const struct member *member)
{
    const struct stat *a = &spare->status, *b = &member->input->status;
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino &&
           clock_from_timespec(a->st_ctim) == clock_from_timespec(b->st_ctim) &&
           spare->extent.offset == member->extent.offset &&
           spare->extent.size == member->extent.size && spare->extent.crc == member->extent.crc &&
           !inflater_is_inherited(spare->inflater);
}

static int get_inflater(const struct member *member, struct inflater **out_inflater)
{
    struct spare *spare = member->extent.shared ? atomic_exchange(&latest_spare, NULL) : NULL;
    if (spare && is_spare_of(spare, member)) {
        *out_inflater = spare->inflater;
        inflater_set_file(*out_inflater, member->input->fd);
        free(spare);
        return 0;
    }
    if (spare)
        replace_spare(spare);
    return inflater_new(member->input->fd, &member->extent, out_inflater);
}

void member_deinit(struct member *member)
{
    struct inflater *inflater = atomic_load(&member->inflater);
    bool worth_keeping = inflater && member->extent.shared && member->extent.size > MIB;
    struct spare *spare = worth_keeping ? malloc(sizeof *spare) : NULL;
    if (spare) {
        *spare = (struct spare){inflater, member->input->status, member->extent};
        replace_spare(spare);
    } else {
        inflater_free(inflater);
    }
    input_release(member->input);
}

static int read_deflated(struct member *member, uint64_t offset, void *buffer, size_t size)
{
    struct inflater *inflater = atomic_load(&member->inflater);
    if (!inflater || inflater_is_inherited(inflater)) {
        struct inflater *fresh;
        int rc = get_inflater(member, &fresh);
        if (rc < 0)
            return rc;
        if (atomic_compare_exchange_strong(&member->inflater, &inflater, fresh))
            inflater = fresh;
        else
            inflater_free(fresh);
    }
    return inflater_read(inflater, offset, buffer, size);
}

int member_read_unverified(struct member *member, uint64_t offset, void *buffer, size_t size)
{
    if (!range_fits(offset, size, member->extent.size))
        return error_set(EIO, "cut short: found %" PRIu64 " bytes, expected %zu at byte %" PRIu64,
                         member->extent.size, size, offset);
    if (member->extent.deflated && size > 0)
        return read_deflated(member, offset, buffer, size);
    return file_read_at(member->input->fd, member->extent.offset + offset, buffer, size);
}

int member_read(struct member *member, uint64_t offset, void *buffer, size_t size)
{
    int rc = member_read_unverified(member, offset, buffer, size);
    int changed = input_verify(member->input);
    return changed < 0 ? changed : rc;
}

int member_read_any(void *member, uint64_t offset, void *buffer, size_t size)
{
    return member_read(member, offset, buffer, size);
}

int extent_read(struct input *input, const struct extent *extent, void *buffer, size_t size)
{
    struct member member;
    member_init(&member, input, extent);
    int rc = member_read(&member, 0, buffer, size);
    member_deinit(&member);
    return rc;
}
