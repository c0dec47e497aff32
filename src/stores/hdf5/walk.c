/* The walk through a file's groups. */
#include "stores/hdf5/library.h"

#ifdef H5_VERS_MAJOR

#include "provider/name.h"
#include "provider/tree.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct group_walk {
    int fd;
    /* Of the object that is being looked at. */
    struct text name;
    int depth;
    /* By address. Links may form circles, and a group that has two would double all below it. */
    struct tree groups;
    /* Why the walk stopped. */
    int rc;
};

static int send_record(struct group_walk *walk, struct text *record)
{
    int rc =
        record->failed ? text_status(record) : file_write(walk->fd, record->data, record->size);
    text_deinit(record);
    return rc;
}

static int send_reason(struct group_walk *walk, enum hdf5_record kind, const char *reason)
{
    struct text record = {0};
    listing_add_number(&record, kind);
    listing_add_string(&record, walk->name.data, walk->name.size);
    listing_add_string(&record, reason, strlen(reason));
    return send_record(walk, &record);
}

static int visit_dataset(struct group_walk *walk, hid_t dataset)
{
    struct text record = {0};
    int rc = hdf5_describe_dataset(dataset, &walk->name, &record);
    if (rc == 0)
        return send_record(walk, &record);
    text_deinit(&record);
    return rc == -ENOTSUP ? send_reason(walk, HDF5_LEFT_OUT, npyfs_last_error())
                          : error_prefix(rc, "tensor %s", walk->name.data);
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context);

static int visit_group(struct group_walk *walk, hid_t group, haddr_t address)
{
    char key[17];
    uint32_t node;
    snprintf(key, sizeof key, "%" PRIx64, (uint64_t)address);
    int rc = tree_insert(&walk->groups, key, &node);
    if (rc < 0 || walk->groups.nodes[node].value++ > 0)
        return rc < 0 ? rc : send_reason(walk, HDF5_NOTE, "it is a second name of a group");
    if (walk->depth > NAME_MAX_DEPTH)
        return error_set(EIO, "found groups nested deeper than the limit of %d", NAME_MAX_DEPTH);
    walk->depth++;
    herr_t result = h5.H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, NULL, visit_link, walk);
    walk->depth--;
    if (result >= 0 || walk->rc < 0)
        return walk->rc;
    rc = hdf5_failure(EIO, "damaged: its members cannot be listed");
    return error_prefix(rc, "the HDF5 group /%s", walk->name.data);
}

/* A soft link to a group is not followed, so that the group shows under its own name. */
static int visit_object(struct group_walk *walk, hid_t group, const char *name, bool soft)
{
    hid_t object = h5.H5Oopen(group, name, H5P_DEFAULT);
    hdf5_object_info info;
    int rc = 0;
    if (object < 0 || h5.H5Oget_info2(object, &info, H5O_INFO_BASIC) < 0) {
        rc = hdf5_failure(EIO,
                          soft ? "it is a link to nothing in this file" : "it cannot be opened");
        if (walk->depth > 0)
            rc = send_reason(walk, HDF5_LEFT_OUT, npyfs_last_error());
    } else if (info.type == H5O_TYPE_DATASET) {
        rc = visit_dataset(walk, object);
    } else if (info.type == H5O_TYPE_GROUP) {
        rc = soft ? send_reason(walk, HDF5_NOTE, "it is a link to a group")
                  : visit_group(walk, object, info.addr);
    }
    h5.H5Oclose(object);
    return rc;
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context)
{
    struct group_walk *walk = context;
    size_t size = walk->name.size;
    hdf5_note_progress();
    text_add_format(&walk->name, "%s%s", walk->depth > 1 ? "/" : "", name);
    if (walk->name.failed)
        walk->rc = text_status(&walk->name);
    else if (link->type == H5L_TYPE_HARD || link->type == H5L_TYPE_SOFT)
        walk->rc = visit_object(walk, group, name, link->type == H5L_TYPE_SOFT);
    else
        walk->rc = send_reason(walk, HDF5_LEFT_OUT, "it is a link to another file");
    text_truncate(&walk->name, size);
    return walk->rc < 0 ? -1 : 0;
}

int hdf5_walk(hid_t file, int fd)
{
    struct group_walk walk = {.fd = fd};
    text_add_string(&walk.name, "");
    int rc = walk.name.failed ? text_status(&walk.name) : visit_object(&walk, file, "/", false);
    text_deinit(&walk.name);
    tree_deinit(&walk.groups);
    return rc;
}

#endif
