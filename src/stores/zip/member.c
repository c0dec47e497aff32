#include "stores/zip/member.h"

#include "base/error.h"
#include "base/util.h"
#include "stores/zip/inflater.h"

#include <inttypes.h>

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

void member_deinit(struct member *member)
{
    inflater_free(atomic_load(&member->inflater));
    input_release(member->input);
}

static int read_deflated(struct member *member, uint64_t offset, void *buffer, size_t size)
{
    struct inflater *inflater = atomic_load(&member->inflater);
    if (!inflater || inflater_is_inherited(inflater)) {
        struct inflater *fresh;
        int rc = inflater_new(member->input->fd, &member->extent, &fresh);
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

int extent_read(struct input *input, const struct extent *extent, void *buffer, size_t size)
{
    struct member member;
    member_init(&member, input, extent);
    int rc = member_read(&member, 0, buffer, size);
    member_deinit(&member);
    return rc;
}
