/*
 * libhdf5, as the child process sees it. Nothing is linked: its headers give the types, and the
 * functions are looked up once it is loaded. Only that child, with its one thread, may use any of
 * this.
 */
#ifndef STORES_HDF5_LIBRARY_H
#define STORES_HDF5_LIBRARY_H

#include "stores/hdf5/listing.h"

#if defined(WITHOUT_HDF5)
#elif __has_include(<hdf5/serial/hdf5.h>)
#include <hdf5/serial/hdf5.h>
#elif __has_include(<hdf5.h>)
#include <hdf5.h>
#endif

#ifdef H5_VERS_MAJOR

/* clang-format off */
#define HDF5_FUNCTIONS(X) \
    X(H5open) X(H5get_libversion) X(H5PLset_loading_state) X(H5Eset_auto2) X(H5Ewalk2) X(H5Eget_num) \
    X(H5FDregister) X(H5Fopen) X(H5Literate) X(H5Oopen) X(H5Oclose) X(H5Oget_info2) \
    X(H5Aopen) X(H5Aexists) X(H5Aget_type) X(H5Aget_space) X(H5Aread) X(H5Aclose) \
    X(H5Dget_type) X(H5Dget_space) X(H5Dget_create_plist) X(H5Dget_offset) X(H5Dread) \
    X(H5Dget_storage_size) X(H5Dget_chunk_storage_size) X(H5Dread_chunk) \
    X(H5Pcreate) X(H5Pclose) X(H5Pset_driver) X(H5Pget_layout) X(H5Pget_external_count) \
    X(H5Pget_chunk) X(H5Pget_chunk_opts) X(H5Pget_nfilters) X(H5Pget_filter2) \
    X(H5Pfill_value_defined) X(H5Pget_fill_value) \
    X(H5Sget_simple_extent_type) X(H5Sget_simple_extent_dims) X(H5Sget_simple_extent_npoints) \
    X(H5Sclose) X(H5Tget_class) X(H5Tget_size) X(H5Tget_order) X(H5Tget_sign) \
    X(H5Tget_precision) X(H5Tget_fields) X(H5Tget_ebias) X(H5Tget_super) X(H5Tis_variable_str) \
    X(H5Tget_nmembers) X(H5Tget_member_name) X(H5Tget_member_offset) X(H5Tget_member_type) \
    X(H5Tget_array_ndims) X(H5Tget_array_dims2) X(H5Tclose) X(H5free_memory)
/* clang-format on */

/* What H5Oget_info2() fills was renamed in release 1.12. */
#if H5_VERSION_GE(1, 12, 0)
typedef H5O_info1_t hdf5_object_info;
#else
typedef H5O_info_t hdf5_object_info;
#endif

#define HDF5_DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
extern struct hdf5_functions {
    HDF5_FUNCTIONS(HDF5_DECLARE)
} h5;

/* Loads the library, and opens the file that is a range of `input`. */
int hdf5_open_file(const struct input *input, uint64_t start, uint64_t size, hid_t *out_file);

/* Fails with `code`, and with the reason that libhdf5 has for the call that just failed. */
int hdf5_failure(int code, const char *action);

/* Whether the last call failed, for those whose result does not tell. */
bool hdf5_has_failed(void);

/* Whether the file has that many bytes at an address. */
bool hdf5_holds(haddr_t address, uint64_t size);

/* The offset in the input of an address in the file. */
uint64_t hdf5_offset_of(haddr_t address);

/* Finds where a chunk is stored, and which filters it skipped, without reading it. */
int hdf5_locate_chunk(hid_t dataset, const hsize_t *corner, uint64_t *out_offset,
                      uint32_t *out_skipped);

/* Tells the watchdog that libhdf5 is getting on. */
void hdf5_note_progress(void);

/* Adds NumPy's name or descr for a dataset's type. -ENOTSUP says what NumPy lacks. */
int hdf5_describe_type(hid_t dataset, hid_t type, struct text *descr);

/* Gives a dataset's record for the listing. -ENOTSUP says why it cannot be shown. */
int hdf5_describe_dataset(hid_t dataset, const struct text *name, struct text *record);

/* Writes the listing of a file to a descriptor, but for its last record. */
int hdf5_walk(hid_t file, int fd);

#endif
#endif
