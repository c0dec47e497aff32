/*
 * Exports onto an npyfs mount go to the source behind it. That makes a whole folder one commit,
 * leaves nothing behind a killed export, and lets an append cost what is appended.
 */
#include "export/draft.h"
#include "export/pending.h"
#include "export/writer.h"
#include "provider/name.h"

#include <stdlib.h>
#include <unistd.h>

struct delivery {
    const struct export_job *job;
    npyfs_provider *target;
    /* The file or folder within the target; "" for its root. */
    const char *path;
    /* One for each of the job's tensors. */
    npyfs_tensor **tensors;
    struct change *changes;
};

static int prepare(const struct delivery *delivery, size_t index)
{
    const struct export_job *job = delivery->job;
    struct text file = {0};
    npyfs_tensor *tensor = NULL;
    char *path = NULL;
    int cut = name_to_path(export_title(job, index), &file);
    int rc = cut < 0 ? cut : export_load(job, index, &tensor);
    if (rc == 0)
        rc = path_join(delivery->path, job->format == EXPORT_FOLDER ? file.data : "", &path);
    if (rc == 0)
        rc = draft_prepare(delivery->target, path, tensor, job->advance, &delivery->tensors[index]);
    delivery->changes[index] = (struct change){
        .kind = CHANGE_PUT,
        .flags = CHANGE_PARENTS,
        .path = path,
        .name = cut > 0 && job->format == EXPORT_FOLDER ? export_title(job, index) : NULL,
        .tensors = &delivery->tensors[index],
        .tensor_count = 1,
    };
    npyfs_tensor_release(tensor);
    text_deinit(&file);
    return rc;
}

static int commit(const struct delivery *delivery)
{
    const struct export_job *job = delivery->job;
    if (job->format == EXPORT_FOLDER)
        return provider_commit(delivery->target, delivery->changes, job->count, NULL);

    struct change change = delivery->changes[0];
    change.tensor_count = job->count;
    if (job->append) {
        change.flags |= CHANGE_EXCLUSIVE;
        struct entry entry;
        int rc = provider_stat(delivery->target, change.path, &entry) == 0
                     ? -EEXIST
                     : provider_commit(delivery->target, &change, 1, NULL);
        if (rc != -EEXIST)
            return rc;
        change.kind = CHANGE_APPEND;
        change.flags = 0;
    }
    return provider_commit(delivery->target, &change, 1, NULL);
}

static int deliver(const struct export_job *job, npyfs_provider *target, const char *path)
{
    struct delivery delivery = {
        .job = job,
        .target = target,
        .path = path,
        .tensors = calloc(job->count, sizeof(npyfs_tensor *)),
        .changes = calloc(job->count, sizeof(struct change)),
    };
    int rc = delivery.tensors && delivery.changes ? 0 : error_no_memory();
    size_t prepared = 0;
    while (rc == 0 && prepared < job->count)
        rc = prepare(&delivery, prepared++);
    if (rc == 0)
        rc = commit(&delivery);

    for (size_t i = 0; i < prepared; i++) {
        npyfs_tensor_release(delivery.tensors[i]);
        free((char *)delivery.changes[i].path);
    }
    free(delivery.changes);
    free(delivery.tensors);
    return rc;
}

static int holds_only_npy(void)
{
    return error_set(EINVAL, "an npyfs mount holds only NPY: export to .npy or to a folder");
}

int refuse_mount(const char *path)
{
    struct path_ends ends;
    int rc = path_ends_init(&ends, path);
    if (rc == 0 && is_mount_folder(ends.folder))
        rc = holds_only_npy();
    path_ends_deinit(&ends);
    return rc;
}

static int write_into(const struct export_job *job, const char *folder, const char *path)
{
    if (job->format != EXPORT_FOLDER && job->format != EXPORT_NPY)
        return holds_only_npy();

    /* The kernel knows best who may write here: the source does not see the mount's modes. */
    npyfs_provider *target = NULL;
    if (job->count == 0 || access(folder, W_OK) < 0 ||
        npyfs_provider_open(folder, NULL, &target) < 0)
        return 0;
    int rc = deliver(job, target, path);
    npyfs_provider_release(target);
    return rc < 0 ? rc : 1;
}

int write_into_mount(const struct export_job *job, const char *path)
{
    if ((job->format == EXPORT_FOLDER || job->format == EXPORT_MODEL) && is_mount_folder(path))
        return write_into(job, path, "");

    struct path_ends ends;
    int rc = path_ends_init(&ends, path);
    if (rc == 0 && is_mount_folder(ends.folder))
        rc = write_into(job, ends.folder, ends.leaf);
    path_ends_deinit(&ends);
    return rc;
}
