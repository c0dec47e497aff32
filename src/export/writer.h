/* What the writers of the formats have, and what they provide. */
#ifndef EXPORT_WRITER_H
#define EXPORT_WRITER_H

#include "export/export.h"
#include "export/sink.h"

/* One of the job's tensors, in the type, order and byte order in which its format stores it. */
int export_load(const struct export_job *job, size_t index, npyfs_tensor **out_tensor);

/* The same, and sets `path` to that of its file, which cannot lead out of a folder. */
int export_load_file(const struct export_job *job, size_t index, struct text *path,
                     npyfs_tensor **out_tensor);

/* Adds the bytes of one of the job's tensors, with no header. */
int export_add_data(const struct export_job *job, size_t index, struct sink *sink);

bool is_utf8(const char *bytes, size_t size);

typedef int writer_fn(const struct export_job *job, struct sink *sink);

writer_fn write_irpa, write_npy, write_npz, write_safetensors;

int write_folder(const struct export_job *job, const char *path);

/*
 * Where `path` is on an npyfs mount, makes the export one commit of what is mounted and returns 1.
 * Returns 0 where it is elsewhere, or the mount's source is out of this process's reach.
 */
int write_into_mount(const struct export_job *job, const char *path);

#endif
