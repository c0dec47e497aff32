/* What the writers of the formats have, and what they provide. */
#ifndef EXPORT_WRITER_H
#define EXPORT_WRITER_H

#include "export/export.h"
#include "export/sink.h"

static inline const char *export_title(const struct export_job *job, size_t index)
{
    return job->items[index]->title + job->title_start;
}

/* export_load(), which also sets `path` to that of its file, which cannot lead out of a folder. */
int export_load_file(const struct export_job *job, size_t index, struct text *path,
                     npyfs_tensor **out_tensor);

/* -EEXIST, naming both, if two tensors have one title. */
int export_check_titles(const struct export_job *job);

void export_notice(const struct export_job *job, const char *format, ...) PRINTF_LIKE(2);

/* What the format's files end in, such as ".npz". */
const char *export_suffix(enum export_format format);

typedef int writer_fn(const struct export_job *job, struct sink *sink);

writer_fn write_npy, write_npz;

int write_folder(const struct export_job *job, const char *path);
int write_model(const struct export_job *job, const char *path);

/*
 * Where `path` is on an npyfs mount, makes the export one commit of what is mounted and returns 1.
 * Returns 0 where it is elsewhere, or the mount's source is out of this process's reach.
 */
int write_into_mount(const struct export_job *job, const char *path);

/* -EINVAL if `path` is on an npyfs mount, which cannot hold a file of another format. */
int refuse_mount(const char *path);

#endif
