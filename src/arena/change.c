/* What each kind of change but a rename does to the tree. */
#include "arena/commit.h"
#include "arena/objects.h"
#include "provider/name.h"

#include <string.h>
#include <unistd.h>

static int not_a_file(void)
{
    return error_set(EISDIR, "found a folder, expected a file");
}

static int already_there(void)
{
    return error_set(EEXIST, "it exists already");
}

int require_depth(size_t depth)
{
    if (depth <= NAME_MAX_DEPTH)
        return 0;
    return error_set(ENAMETOOLONG, "folders would be %zu deep, and the limit is %d", depth,
                     NAME_MAX_DEPTH);
}

int require_empty_folder(struct writer *writer, const struct record *folder)
{
    if (!record_is_folder(folder))
        return error_set(ENOTDIR, "found a file, expected a folder");
    int rc = sql_row(writer->catalog, "SELECT 1 FROM entries WHERE parent = ? LIMIT 1",
                     ARGS(folder->id), NULL, 0);
    return rc > 0 ? error_set(ENOTEMPTY, "the folder is not empty") : rc;
}

int require_unheld(struct writer *writer, const struct record *record, const char *path)
{
    if (record->kind != RECORD_SHARED || writer->undo)
        return 0;
    uint64_t hold;
    int rc = objects_find_hold(writer, record->id, &hold);
    if (rc == 0 && leases_probe(&writer->arena->leases, &writer->probe, hold))
        rc = error_set(EBUSY, "a running job holds the shared tensor %s", path);
    return rc;
}

static struct record new_record(struct writer *writer, enum record_kind kind)
{
    uint64_t now = (uint64_t)writer->now, serial = writer_serial(writer);
    bool folder = kind >= RECORD_FOLDER;
    return (struct record){.kind = kind,
                           .id = folder ? serial : 0,
                           .version = writer->version,
                           .stamp = serial,
                           .mode = folder ? 0755 : 0644,
                           .uid = geteuid(),
                           .gid = getegid(),
                           .atime = now,
                           .mtime = now};
}

static int make_parents(struct writer *writer, const char *path)
{
    int rc = 0;
    for (const char *end = path; rc == 0 && (end = strchr(end, '/')); end++) {
        struct spot spot;
        rc = record_locate(lens_of(writer), path, (size_t)(end - path), &spot);
        if (rc == 0 && !spot.exists && (rc = require_depth(spot.depth)) == 0) {
            struct record folder = new_record(writer, RECORD_IMPLIED_FOLDER);
            rc = record_store(writer, &spot, &folder, NULL);
        }
    }
    return rc;
}

int step_locate(const struct step *step, const char *path, bool make, struct spot *out_spot)
{
    struct lens lens = lens_of(step->writer);
    int rc = record_locate(lens, path, strlen(path), out_spot);
    if (rc != -ENOENT || !make || !(step->change->flags & CHANGE_PARENTS))
        return rc;
    rc = make_parents(step->writer, path);
    return rc < 0 ? rc : record_locate(lens, path, strlen(path), out_spot);
}

int step_find(const struct step *step, bool required, struct spot *out_spot)
{
    uint64_t expected = step->change->expected_stamp, base = step->writer->arena->stamp_base;
    int rc = step_locate(step, step->change->path, !required, out_spot);
    if (rc < 0 && rc != -ENOENT && rc != -ENOTDIR)
        return rc;
    if (expected && (rc < 0 || !out_spot->exists || out_spot->record.stamp + base != expected))
        return error_set(ESTALE, "it was replaced or removed in the meantime");
    if (rc == 0 && required && !out_spot->exists)
        return error_set(ENOENT, "there is no such file or folder");
    return rc;
}

int step_finish(const struct step *step, struct spot *spot, struct record record, const char *name)
{
    const struct attributes *given = &step->change->attributes;
    unsigned set = step->change->set;
    record.mode = set & SET_MODE ? given->mode & 07777 : record.mode;
    record.uid = set & SET_UID ? given->uid : record.uid;
    record.gid = set & SET_GID ? given->gid : record.gid;
    record.atime = set & SET_ATIME ? (uint64_t)given->atime_ns : record.atime;
    record.mtime = set & SET_MTIME ? (uint64_t)given->mtime_ns : record.mtime;
    record.tag = set & SET_TAG ? given->tag : record.tag;

    step->commit->freed += (spot->exists ? spot->record.size[NPY_RAW] : 0) - record.size[NPY_RAW];
    int rc = record_store(step->writer, spot, &record, name);
    step->change->result = record_entry(&step->writer->arena->present, &spot->record, spot->moved);
    return rc;
}

int step_prune(const struct step *step)
{
    if (!(step->change->flags & CHANGE_PARENTS))
        return 0;
    const char *path = step->change->path;
    int rc = 0;
    for (const char *end = strrchr(path, '/'); rc == 0 && end;
         end = memrchr(path, '/', (size_t)(end - path))) {
        struct spot spot;
        rc = record_locate(lens_of(step->writer), path, (size_t)(end - path), &spot);
        if (rc < 0 || !spot.exists || spot.record.kind != RECORD_IMPLIED_FOLDER)
            break;
        rc = require_empty_folder(step->writer, &spot.record);
        if (rc == 0)
            rc = record_store(step->writer, &spot, NULL, NULL);
    }
    return rc == -ENOTEMPTY ? 0 : rc;
}

int step_unlink(const struct step *step, struct spot *spot)
{
    step->commit->freed += spot->record.size[NPY_RAW];
    return record_store(step->writer, spot, NULL, NULL);
}

static int store_arrays(const struct step *step, struct spot *spot, struct record file)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < step->change->tensor_count; i++)
        rc = parcel_store(step->writer, &step->parcels[i], &file);
    if (rc == 0 && file.kind == RECORD_SHARED)
        rc = objects_add_hold(step->writer, file.id);
    if (spot->exists)
        file.mtime = record_next_mtime(step->writer, spot->record.mtime);
    return rc < 0 ? rc : step_finish(step, spot, file, step->change->name);
}

static int put(const struct step *step)
{
    unsigned flags = step->change->flags;
    struct spot spot;
    int rc = step_find(step, false, &spot);
    if (rc < 0)
        return rc;
    if (spot.exists && (flags & CHANGE_EXCLUSIVE))
        return already_there();
    if (spot.exists && record_is_folder(&spot.record))
        return not_a_file();
    if (spot.exists && spot.record.kind == RECORD_SHARED && !step->writer->undo)
        return step_fill(step, NULL, &spot);

    struct record file =
        new_record(step->writer, flags & CHANGE_SHARE ? RECORD_SHARED : RECORD_FILE);
    if (spot.exists) {
        file.mode = spot.record.mode;
        file.uid = spot.record.uid;
        file.gid = spot.record.gid;
    }
    return store_arrays(step, &spot, file);
}

static int append(const struct step *step, struct spot *spot)
{
    struct record file = spot->record;
    if (record_is_folder(&file))
        return not_a_file();
    if (file.kind == RECORD_SHARED)
        return error_set(EINVAL, "a shared tensor holds one array, and takes no more");
    file.version = step->writer->version;
    file.stamp = writer_serial(step->writer);
    return store_arrays(step, spot, file);
}

static int touch(const struct step *step, struct spot *spot)
{
    struct record file = spot->record;
    if (record_is_folder(&file))
        return not_a_file();
    if (file.kind != RECORD_SHARED)
        return error_set(EINVAL, "found a versioned file, expected a shared tensor");
    file.version = step->writer->version;
    return step_finish(step, spot, file, NULL);
}

static int make_folder(const struct step *step)
{
    struct spot spot;
    int rc = step_find(step, false, &spot);
    if (rc < 0)
        return rc;
    if (!spot.exists) {
        rc = require_depth(spot.depth);
        return rc < 0 ? rc
                      : step_finish(step, &spot, new_record(step->writer, RECORD_FOLDER), NULL);
    }
    struct record folder = spot.record;
    if (!record_is_folder(&folder) || !(step->change->flags & CHANGE_LENIENT))
        return already_there();
    /* Now that it was asked for, it stays when it becomes empty. */
    folder.kind = RECORD_FOLDER;
    rc = spot.record.kind == RECORD_FOLDER ? 0 : record_store(step->writer, &spot, &folder, NULL);
    step->change->result = record_entry(&step->writer->arena->present, &spot.record, spot.moved);
    return rc;
}

static int remove_record(const struct step *step, struct spot *spot)
{
    int rc;
    if (step->change->kind == CHANGE_REMOVE_FILE)
        rc = record_is_folder(&spot->record)
                 ? not_a_file()
                 : require_unheld(step->writer, &spot->record, step->change->path);
    else
        rc = spot->depth == 0 ? error_set(EBUSY, "it cannot be removed")
                              : require_empty_folder(step->writer, &spot->record);
    if (rc == 0)
        rc = step_unlink(step, spot);
    return rc < 0 ? rc : step_prune(step);
}

int step_apply(const struct step *step)
{
    enum change_kind kind = step->change->kind;
    if (kind == CHANGE_METADATA)
        return 0; /* a put of the hidden file follows */
    if (kind == CHANGE_PUT)
        return put(step);
    if (kind == CHANGE_MAKE_FOLDER)
        return make_folder(step);

    struct spot spot;
    bool removal = kind == CHANGE_REMOVE_FILE || kind == CHANGE_REMOVE_FOLDER;
    int rc = step_find(step, true, &spot);
    if (removal && (step->change->flags & CHANGE_LENIENT) && (rc == -ENOENT || rc == -ENOTDIR))
        return 0;
    if (rc < 0)
        return rc;
    switch (kind) {
    case CHANGE_APPEND:
        return append(step, &spot);
    case CHANGE_TOUCH:
        return touch(step, &spot);
    case CHANGE_SET_ATTRIBUTES:
        return step_finish(step, &spot, spot.record, NULL);
    case CHANGE_RENAME:
        return step_rename(step, &spot);
    default:
        return removal ? remove_record(step, &spot)
                       : error_set(EINVAL, "found the unknown kind of change %d", (int)kind);
    }
}
