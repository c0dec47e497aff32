#include "index/companions.h"

#include "base/util.h"
#include "index/inside.h"
#include "provider/name.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A folder with one of these is a model, or a component of one. */
#define CONFIGS "@(config|model_index|adapter_config|modules|params).json"

#define SHARD_LISTS "*.@(safetensors|bin|h5|msgpack).*(*.)index.*(*.)json"

struct kept_file {
    struct kept_file *next;
    struct input *input;
    char name[];
};

int index_set_folder(struct index *index, const char *path, weights_test_fn *is_weights)
{
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno("cannot open %s", path);
    struct companions *companions = &index->companions;
    if (companions->is_weights)
        close(companions->folder_fd);
    companions->is_weights = is_weights;
    companions->folder_fd = fd;
    return 0;
}

int index_keep_file(struct index *index, const char *name, struct input *input)
{
    const char *scope = index->scope ? index->scope : "";
    size_t size = strlen(scope) + strlen(name) + sizeof "/";
    struct kept_file *file = malloc(sizeof *file + size);
    if (!file)
        return error_no_memory();
    snprintf(file->name, size, "%s%s%s", scope, *scope ? "/" : "", name);
    file->input = input_retain(input);
    file->next = index->companions.kept;
    index->companions.kept = file;
    return 0;
}

static int add_input(struct index *found, const char *name, struct input *input)
{
    struct layout layout;
    int64_t size = (int64_t)input->size;
    struct index_item item = {
        .name = name, .name_size = strlen(name), .layout = &layout, .input = input};
    int rc = layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &size, false);
    return rc < 0 ? rc : index_add(found, &item);
}

struct scan {
    struct index *found;
    int top_fd;
    weights_test_fn *is_weights;
};

static int add_file(const struct scan *scan, const char *name)
{
    if (scan->found->count >= COMPANIONS_MAX)
        return error_set(EFBIG, "found more than the limit of %d files beside a model's weights",
                         COMPANIONS_MAX);
    struct text path = {0};
    struct input *input = NULL;
    text_add_format(&path, "/proc/self/fd/%d/%s", scan->top_fd, name);
    int rc = path.failed ? text_status(&path) : input_open(path.data, &input);
    if (input)
        rc = add_input(scan->found, name, input);
    input_release(input);
    text_deinit(&path);
    return rc < 0 ? error_prefix(rc, "the model's file %s", name) : 0;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int scan_folder(const struct scan *scan, const char *folder, bool in_model);

/* A link to a file counts, since a Hugging Face cache is made of those. One to a folder does not.
 */
static int scan_entry(const struct scan *scan, const char *folder, const struct dirent *entry,
                      bool in_model)
{
    char *name;
    int rc = path_join(folder, entry->d_name, &name);
    if (rc < 0)
        return rc;
    struct stat status;
    bool is_folder =
        entry->d_type == DT_DIR ||
        (entry->d_type == DT_UNKNOWN &&
         fstatat(scan->top_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode));
    if (is_folder)
        rc = *folder ? 0 : scan_folder(scan, name, in_model);
    else if (in_model && !scan->is_weights(entry->d_name) &&
             fnmatch(SHARD_LISTS, entry->d_name, FNM_EXTMATCH) != 0 &&
             fstatat(scan->top_fd, name, &status, 0) == 0 && S_ISREG(status.st_mode))
        rc = add_file(scan, name);
    free(name);
    return rc;
}

/* A mount inside the folder may be the one that is asking, and would wait for itself. */
static bool is_other_filesystem(int top_fd, const char *folder)
{
    struct statx status;
    return *folder && statx(top_fd, folder, AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int scan_folder(const struct scan *scan, const char *folder, bool in_model)
{
    if (is_other_filesystem(scan->top_fd, folder))
        return 0;
    struct dirent **entries = NULL;
    int count = scandirat(scan->top_fd, *folder ? folder : ".", &entries, is_visible, versionsort);
    /* Loading the store has warned of a folder that may not be read. */
    if (count < 0)
        return errno == EACCES ? 0 : error_from_errno("cannot list the model's folder %s", folder);
    for (int i = 0; i < count; i++)
        in_model |= fnmatch(CONFIGS, entries[i]->d_name, FNM_EXTMATCH) == 0;
    int rc = 0;
    for (int i = 0; i < count; i++) {
        if (rc == 0)
            rc = scan_entry(scan, folder, entries[i], in_model);
        free(entries[i]);
    }
    free(entries);
    return rc;
}

int companions_open(const struct companions *companions, npyfs_provider **out_provider)
{
    *out_provider = NULL;
    if (!companions->is_weights && !companions->kept)
        return 0;
    struct scan scan = {.top_fd = companions->folder_fd, .is_weights = companions->is_weights};
    int rc = index_new(NULL, &scan.found);
    if (rc == 0 && companions->is_weights)
        rc = scan_folder(&scan, "", false);
    for (const struct kept_file *file = companions->kept; rc == 0 && file; file = file->next)
        rc = add_input(scan.found, file->name, file->input);
    if (rc < 0)
        index_release(scan.found);
    else
        *out_provider = index_provider(scan.found);
    return rc;
}

void companions_deinit(struct companions *companions)
{
    if (companions->is_weights)
        close(companions->folder_fd);
    for (struct kept_file *file = companions->kept, *next; file; file = next) {
        next = file->next;
        input_release(file->input);
        free(file);
    }
}
