/* The layout of IREE's parameter archives, for the reader and the writer. All is little-endian. */
#ifndef STORES_IRPA_H
#define STORES_IRPA_H

#include "tensor/dtype.h"

#define IRPA_MAGIC "IRPA"

/* Each entry starts at a multiple of this. The other two are habits of IREE's writer. */
#define IRPA_ENTRY_ALIGNMENT 16
#define IRPA_DATA_ALIGNMENT 64
#define IRPA_FILE_ALIGNMENT 4096

#define IRPA_PACKED __attribute__((packed))

struct IRPA_PACKED irpa_range {
    uint64_t offset, size;
};

/* `next_header` (0 for none) and the three segments are relative to this header. */
struct IRPA_PACKED irpa_header {
    char magic[4];
    uint16_t major, minor;
    uint64_t header_size;
    uint64_t next_header;
    uint64_t flags;
    uint64_t entry_count;
    struct irpa_range entries, metadata, storage;
};

enum irpa_entry_type {
    IRPA_ENTRY_ERASED,
    IRPA_ENTRY_SPLAT,
    IRPA_ENTRY_DATA,
    IRPA_ENTRY_EXTERNAL,
};

/* How every entry begins. Its ranges are in the metadata segment. */
struct IRPA_PACKED irpa_entry {
    uint64_t entry_size;
    uint32_t type;
    uint64_t flags;
    struct irpa_range name, blob;
    uint64_t minimum_alignment;
};

/* `size` bytes that repeat a pattern. */
struct IRPA_PACKED irpa_splat_entry {
    struct irpa_entry entry;
    uint64_t size;
    uint8_t pattern[16];
    uint8_t pattern_size;
};

struct IRPA_PACKED irpa_data_entry {
    struct irpa_entry entry;
    struct irpa_range data; /* in the storage segment */
};

struct IRPA_PACKED irpa_external_entry {
    struct irpa_entry entry;
    struct irpa_range path; /* in the metadata segment */
    struct irpa_range data; /* in the file at that path */
};

_Static_assert(sizeof(struct irpa_header) == 88 && sizeof(struct irpa_splat_entry) == 85 &&
                   sizeof(struct irpa_data_entry) == 76 && sizeof(struct irpa_external_entry) == 92,
               "the structs are packed");

/*
 * The format has no types or shapes. IREE's Python tools put them in an entry's blob: one of these
 * prefixes, then {"type": "Tensor", "dtype": "float32", "shape": [2, 3]}. iree.runtime writes the
 * first and reads both, but knows only NumPy's types; iree.turbine uses the second alone.
 */
#define IRPA_BLOB_RUNTIME "TENSORv0:"
#define IRPA_BLOB_TURBINE "PYTORCH:"

/*
 * Nor has it metadata for the whole file. Ours begins the metadata segment, where no entry refers
 * to it and so IREE never looks: this mark, a JSON object of strings, and a NUL.
 */
#define IRPA_FILE_METADATA "\0npyfs-metadata:"
#define IRPA_FILE_METADATA_SIZE (sizeof IRPA_FILE_METADATA - 1)

/* The "dtype" of a blob; NULL for a type that IREE's tools have no name for. */
static inline const char *irpa_type_name(enum dtype_id id)
{
    switch (id) {
    case DTYPE_BFLOAT16:
    case DTYPE_FLOAT8_E4M3FN:
    case DTYPE_FLOAT8_E4M3FNUZ:
    case DTYPE_FLOAT8_E5M2:
    case DTYPE_FLOAT8_E5M2FNUZ:
        return dtype_of(id)->name;
    default:
        return id != DTYPE_OTHER && dtype_is_numpy(dtype_of(id)) ? dtype_of(id)->name : NULL;
    }
}

#endif
