/* A folder that gets its files only once all of them are whole and on the disk. */
#ifndef EXPORT_STAGE_H
#define EXPORT_STAGE_H

#include "export/sink.h"

/* Writes the job's files into a hidden folder, each between stage_begin() and stage_end(). */
typedef int fill_fn(const struct export_job *job, int folder_fd, struct sink *sink);

/* Makes the folder at `path`, or replaces files in it, with what `fill` writes. */
int stage_run(const struct export_job *job, const char *path, fill_fn *fill);

/* Makes a file and its folders, and points the sink at it. */
int stage_begin(int folder_fd, const char *path, struct sink *sink);

/* Closes the file, if it was begun. `rc` is the result so far, and a failure there is kept. */
int stage_end(int rc, const char *path, struct sink *sink);

#endif
