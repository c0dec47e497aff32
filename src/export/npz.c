/* Writes npz: a ZIP archive of stored members. Every size is in ZIP64 form, so none has a limit. */
#include "base/util.h"
#include "export/writer.h"

#define PACKED __attribute__((packed))

#define VERSION_ZIP64 45
#define MADE_ON_UNIX (3 << 8)
#define FLAG_UTF8 0x800
#define DATE_1980_01_01 0x21
#define EXTRA_ZIP64 0x0001
#define EXTRA_PADDING 0xd935
/* Lets a reader map the arrays in place. */
#define MEMBER_ALIGNMENT 64

/* What a member's two headers have in common. */
struct PACKED member_facts {
    uint16_t version_needed, flags, method, time, date;
    uint32_t crc, packed_size, size;
    uint16_t name_size, extra_size;
};

struct PACKED local_header {
    uint32_t signature;
    struct member_facts facts;
};

struct PACKED local_extra {
    uint16_t zip64_id, zip64_size;
    uint64_t size, packed_size;
    uint16_t padding_id, padding_size, alignment;
};

struct PACKED central_header {
    uint32_t signature;
    uint16_t version_made_by;
    struct member_facts facts;
    uint16_t comment_size, disk, internal_attributes;
    uint32_t external_attributes, offset;
};

struct PACKED central_extra {
    uint16_t zip64_id, zip64_size;
    uint64_t size, packed_size, offset;
};

struct PACKED zip64_end {
    uint32_t signature;
    uint64_t record_size;
    uint16_t version_made_by, version_needed;
    uint32_t disk, directory_disk;
    uint64_t count_on_disk, count, directory_size, directory_offset;
};

struct PACKED zip64_locator {
    uint32_t signature, disk;
    uint64_t end_offset;
    uint32_t disk_count;
};

struct PACKED end {
    uint32_t signature;
    uint16_t disk, directory_disk, count_on_disk, count;
    uint32_t directory_size, directory_offset;
    uint16_t comment_size;
};

struct member {
    struct text path;
    struct member_facts facts;
    uint64_t offset;
    uint64_t size;
};

static int write_local_header(const struct member *member, struct sink *sink)
{
    struct local_header header = {0x04034b50, member->facts};
    uint64_t end = member->offset + sizeof header + member->path.size + sizeof(struct local_extra);
    uint16_t padding = (uint16_t)(align_up(end, MEMBER_ALIGNMENT) - end);
    struct local_extra extra = {
        .zip64_id = EXTRA_ZIP64,
        .zip64_size = 2 * sizeof(uint64_t),
        .size = member->size,
        .packed_size = member->size,
        .padding_id = EXTRA_PADDING,
        .padding_size = (uint16_t)(sizeof extra.alignment + padding),
        .alignment = MEMBER_ALIGNMENT,
    };
    header.facts.extra_size = (uint16_t)(sizeof extra + padding);

    int rc = sink_add(sink, &header, sizeof header);
    if (rc == 0)
        rc = sink_add_text(sink, &member->path);
    if (rc == 0)
        rc = sink_add(sink, &extra, sizeof extra);
    return rc < 0 ? rc : sink_add_zeros(sink, padding);
}

static void add_to_directory(const struct member *member, struct text *directory)
{
    struct central_extra extra = {EXTRA_ZIP64, 3 * sizeof(uint64_t), member->size, member->size,
                                  member->offset};
    struct central_header header = {
        .signature = 0x02014b50,
        .version_made_by = MADE_ON_UNIX | VERSION_ZIP64,
        .facts = member->facts,
        .external_attributes = (uint32_t)(S_IFREG | 0644) << 16,
        .offset = UINT32_MAX,
    };
    header.facts.extra_size = sizeof extra;
    text_add(directory, &header, sizeof header);
    text_add(directory, member->path.data, member->path.size);
    text_add(directory, &extra, sizeof extra);
}

static int write_member(struct member *member, const char *name, npyfs_tensor *tensor,
                        struct sink *sink)
{
    member->offset = sink->offset;
    member->size = npy_header_size(&tensor->layout, NPY_RAW, 0) + tensor->layout.bytes;
    member->facts = (struct member_facts){
        .version_needed = VERSION_ZIP64,
        .flags = is_utf8(member->path.data, member->path.size) ? FLAG_UTF8 : 0,
        .date = DATE_1980_01_01,
        .packed_size = UINT32_MAX,
        .size = UINT32_MAX,
        .name_size = (uint16_t)member->path.size, /* 65 parts of at most 255 bytes */
    };
    int rc = write_local_header(member, sink);
    if (rc < 0)
        return rc;

    sink->summing = true;
    sink->crc = 0;
    rc = sink_add_npy(sink, name, tensor);
    sink->summing = false;
    member->facts.crc = sink->crc;
    uint64_t crc_offset = member->offset + offsetof(struct local_header, facts.crc);
    return rc < 0 ? rc : sink_patch(sink, crc_offset, &sink->crc, sizeof sink->crc);
}

static int write_directory(const struct text *directory, size_t count, struct sink *sink)
{
    uint64_t offset = sink->offset;
    struct PACKED {
        struct zip64_end end;
        struct zip64_locator locator;
    } zip64 = {
        .end.signature = 0x06064b50,
        .end.record_size = sizeof(struct zip64_end) - offsetof(struct zip64_end, version_made_by),
        .end.version_made_by = MADE_ON_UNIX | VERSION_ZIP64,
        .end.version_needed = VERSION_ZIP64,
        .end.count_on_disk = count,
        .end.count = count,
        .end.directory_size = directory->size,
        .end.directory_offset = offset,
        .locator = {0x07064b50, 0, offset + directory->size, 1},
    };
    struct end end = {
        .signature = 0x06054b50,
        .count_on_disk = (uint16_t)min_u64(count, UINT16_MAX),
        .count = (uint16_t)min_u64(count, UINT16_MAX),
        .directory_size = (uint32_t)min_u64(directory->size, UINT32_MAX),
        .directory_offset = (uint32_t)min_u64(offset, UINT32_MAX),
    };

    int rc = sink_add_text(sink, directory);
    /* NumPy knows an empty archive by its starting with the plain end record. */
    if (rc == 0 && count > 0)
        rc = sink_add(sink, &zip64, sizeof zip64);
    return rc < 0 ? rc : sink_add(sink, &end, sizeof end);
}

int write_npz(const struct export_job *job, struct sink *sink)
{
    struct text directory = {0};
    struct member member = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        npyfs_tensor *tensor = NULL;
        /* Members are named like a folder's files, so that unzip cannot be led astray either. */
        rc = export_load_file(job, i, &member.path, &tensor);
        if (rc == 0)
            rc = write_member(&member, job->items[i]->name, tensor, sink);
        if (rc == 0)
            add_to_directory(&member, &directory);
        npyfs_tensor_release(tensor);
    }
    if (rc == 0)
        rc = write_directory(&directory, job->count, sink);
    text_deinit(&member.path);
    text_deinit(&directory);
    return rc;
}
