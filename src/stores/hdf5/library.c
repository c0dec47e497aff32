/*
 * Loading libhdf5, and a file driver for it. With the driver it reads a file that lies inside
 * another, opens no further file whatever a link names, and tells where a chunk is: its own calls
 * for that go through the whole index for each chunk.
 */
#include "stores/hdf5/library.h"

#ifdef H5_VERS_MAJOR

#include "base/util.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPELL(name) #name
/* Some functions have a version in their real name, which a macro adds. */
#define SPELL_EXPANDED(name) SPELL(name)

/* Debian's names and the usual ones, of the releases 1.10, 1.12, 1.14 and 2. */
static const char *const sonames[] = {
    "libhdf5_serial.so.103", "libhdf5_serial.so.200", "libhdf5_serial.so.310",
    "libhdf5_serial.so.320", "libhdf5.so.103",        "libhdf5.so.200",
    "libhdf5.so.310",        "libhdf5.so.320",
};

struct hdf5_functions h5;

static struct {
    int fd;
    uint64_t start, size;
    /* Once the file is open, no other can be. */
    bool sealed;
    /* While this is set, a read of a dataset's bytes only leaves its address here. */
    haddr_t *locating;
} source;

struct driver_file {
    H5FD_t file;
    haddr_t end_of_addresses;
};

static H5FD_t *driver_open(const char *name, unsigned flags, hid_t access, haddr_t limit)
{
    (void)name;
    (void)flags;
    (void)access;
    (void)limit;
    return source.sealed ? NULL : calloc(1, sizeof(struct driver_file));
}

static herr_t driver_close(H5FD_t *file)
{
    free(file);
    return 0;
}

static haddr_t driver_get_eoa(const H5FD_t *file, H5FD_mem_t kind)
{
    (void)kind;
    return ((const struct driver_file *)file)->end_of_addresses;
}

static herr_t driver_set_eoa(H5FD_t *file, H5FD_mem_t kind, haddr_t address)
{
    (void)kind;
    ((struct driver_file *)file)->end_of_addresses = address;
    return 0;
}

static haddr_t driver_get_eof(const H5FD_t *file, H5FD_mem_t kind)
{
    (void)file;
    (void)kind;
    return source.size;
}

/* libhdf5 may ask for a little more than there is, and expects zeros. */
static herr_t driver_read(H5FD_t *file, H5FD_mem_t kind, hid_t transfer, haddr_t address,
                          size_t size, void *buffer)
{
    (void)file;
    (void)transfer;
    if (source.locating && kind == H5FD_MEM_DRAW) {
        *source.locating = address;
        return hdf5_holds(address, size) ? 0 : -1;
    }
    size_t there = address < source.size ? min_u64(size, source.size - address) : 0;
    memset((char *)buffer + there, 0, size - there);
    return there == 0 || file_read_at(source.fd, source.start + address, buffer, there) == 0 ? 0
                                                                                             : -1;
}

static herr_t driver_write(H5FD_t *file, H5FD_mem_t kind, hid_t transfer, haddr_t address,
                           size_t size, const void *buffer)
{
    (void)file;
    (void)kind;
    (void)transfer;
    (void)address;
    (void)size;
    (void)buffer;
    return -1;
}

static const H5FD_class_t driver = {
#ifdef H5FD_CLASS_VERSION
    .version = H5FD_CLASS_VERSION,
    .value = H5_VFD_RESERVED,
#endif
    .name = "npyfs",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .open = driver_open,
    .close = driver_close,
    .get_eoa = driver_get_eoa,
    .set_eoa = driver_set_eoa,
    .get_eof = driver_get_eof,
    .read = driver_read,
    .write = driver_write,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

static bool find_function(void *library, const char *name, void *out_function)
{
    void *found = dlsym(library, name);
    memcpy(out_function, &found, sizeof found);
    return found != NULL;
}

/* Its structs differ between releases, so only that of our headers will do. */
static void *try_library(const char *name)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    bool whole = library != NULL;
#define FIND(function)                                                                             \
    whole = whole && find_function(library, SPELL_EXPANDED(function), &h5.function);
    HDF5_FUNCTIONS(FIND)
    unsigned major, minor, release;
    whole = whole && h5.H5get_libversion(&major, &minor, &release) >= 0;
    return whole && major == H5_VERS_MAJOR && (minor == H5_VERS_MINOR || major > 1) ? library
                                                                                    : NULL;
}

static int load_library(hid_t *out_access_class)
{
    const char *chosen = secure_getenv("NPYFS_LIBHDF5");
    void *library = chosen ? try_library(chosen) : NULL;
    for (size_t i = 0; !chosen && !library && i < COUNT_OF(sonames); i++)
        library = try_library(sonames[i]);
    const hid_t *access_class = library ? dlsym(library, "H5P_CLS_FILE_ACCESS_ID_g") : NULL;
    if (!access_class || h5.H5open() < 0)
        return error_set(ENOTSUP,
                         "found an HDF5 file, which needs libhdf5 %d.%d; install it (on Debian: "
                         "apt install libhdf5-dev), or give its path in NPYFS_LIBHDF5",
                         H5_VERS_MAJOR, H5_VERS_MINOR);
    h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    h5.H5PLset_loading_state(0);
    *out_access_class = *access_class;
    return 0;
}

int hdf5_open_file(const struct input *input, uint64_t start, uint64_t size, hid_t *out_file)
{
    hid_t access_class;
    int rc = load_library(&access_class);
    if (rc < 0)
        return rc;
    source.fd = input->fd;
    source.start = start;
    source.size = size;
    hid_t access = h5.H5Pcreate(access_class);
    if (h5.H5Pset_driver(access, h5.H5FDregister(&driver), NULL) < 0)
        return hdf5_failure(ENOTSUP, "libhdf5 refuses our driver");
    /* This is H5F_ACC_RDONLY, whose macro would call the library directly. */
    const unsigned read_only = 0;
    *out_file = h5.H5Fopen("npyfs", read_only, access);
    source.sealed = true;
    return *out_file < 0 ? hdf5_failure(EIO, "found an HDF5 file that is damaged or cut short") : 0;
}

static herr_t note_reason(unsigned depth, const H5E_error2_t *error, void *reason)
{
    if (depth == 0 && error->desc)
        snprintf(reason, ERROR_MESSAGE_MAX / 2, "%s", error->desc);
    return 0;
}

int hdf5_failure(int code, const char *action)
{
    char reason[ERROR_MESSAGE_MAX / 2] = "no reason";
    h5.H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_reason, reason);
    return error_set(code, "%s (libhdf5: %s)", action, reason);
}

bool hdf5_has_failed(void)
{
    return h5.H5Eget_num(H5E_DEFAULT) > 0;
}

bool hdf5_holds(haddr_t address, uint64_t size)
{
    return range_fits(address, size, source.size);
}

uint64_t hdf5_offset_of(haddr_t address)
{
    return source.start + address;
}

int hdf5_locate_chunk(hid_t dataset, const hsize_t *corner, uint64_t *out_offset,
                      uint32_t *out_skipped)
{
    haddr_t address = HADDR_UNDEF;
    char untouched;
    source.locating = &address;
    herr_t result = h5.H5Dread_chunk(dataset, H5P_DEFAULT, corner, out_skipped, &untouched);
    source.locating = NULL;
    *out_offset = hdf5_offset_of(address);
    return result < 0 ? hdf5_failure(EIO, "damaged: one of its chunks is not in the file") : 0;
}

#endif
