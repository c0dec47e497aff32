#include "cli/source.h"

#include "base/grow.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "index/index.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

static atomic_size_t warning_count;

static void warn(void *context, const char *message)
{
    (void)context;
    warning_count += strncmp(message, INDEX_NOTE, strlen(INDEX_NOTE)) != 0;
    complain("%s", message);
}

static npyfs_options reading_options(void)
{
    return (npyfs_options){
        .struct_size = sizeof(npyfs_options),
        .flags = NPYFS_OPEN_READ_ONLY | (source_options.dequantize ? NPYFS_OPEN_DEQUANTIZE : 0),
        .warn = warn,
        .wait_ms = source_options.wait_ms,
    };
}

int source_open(const char *path, npyfs_provider **out_source)
{
    npyfs_options options = reading_options();
    return npyfs_provider_open(path, &options, out_source);
}

int source_open_recipe(const struct recipe *recipe, npyfs_provider **out_source)
{
    npyfs_options options = reading_options();
    return recipe_open(recipe, &options, out_source);
}

size_t source_warning_count(void)
{
    return warning_count;
}

static bool is_npy_file(const char *path)
{
    struct stat status;
    return path_is_tensor(path) && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

size_t source_count_paths(char *const *operands, size_t count)
{
    size_t files = 0;
    while (files < count && is_npy_file(operands[files]))
        files++;
    return files > 0 ? files : 1;
}

/* How many bytes all the paths share, up to and with a slash. */
static size_t common_folder_size(char *const *paths, size_t count)
{
    size_t size = strlen(paths[0]);
    for (size_t i = 0; i < count; i++) {
        while (size > 0 && (paths[0][size - 1] != '/' || strncmp(paths[0], paths[i], size) != 0))
            size--;
    }
    return size;
}

static int add_names_of_paths(struct roster *names, char *const *paths, size_t count, size_t skip)
{
    struct text name = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        text_truncate(&name, 0);
        rc = name_from_path(paths[i] + skip, &name);
        if (rc == 0)
            rc = roster_add(names, name.data);
    }
    text_deinit(&name);
    return rc;
}

int source_find_in_mount(char *const *paths, size_t count, struct recipe **out_mount,
                         struct roster *names)
{
    *out_mount = NULL;
    if (!is_npy_file(paths[0]))
        return 0;
    size_t size = common_folder_size(paths, count);
    char *folder = size > 0 ? strndup(paths[0], size) : strdup(".");
    int rc = folder ? recipe_of_folder(folder, out_mount) : error_no_memory();
    free(folder);
    return *out_mount ? add_names_of_paths(names, paths, count, size) : rc;
}

/* False unless each file is one tensor of a mount whose source this user can open. */
static bool list_from_mount(char *const *paths, size_t count, struct roster *roster)
{
    struct recipe *mount = NULL;
    npyfs_provider *source = NULL;
    struct roster names = {0};
    bool listed = source_find_in_mount(paths, count, &mount, &names) == 0 && mount &&
                  source_open_recipe(mount, &source) == 0 &&
                  roster_list(roster, source, &names) == 0 && roster->count == count;
    if (!listed)
        roster_deinit(roster);
    roster_deinit(&names);
    npyfs_provider_release(source);
    free(mount);
    return listed;
}

static int list_one(char *const *path, struct roster *roster)
{
    if (list_from_mount(path, 1, roster))
        return 0;
    npyfs_provider *source = NULL;
    int rc = source_open(*path, &source);
    if (rc == 0)
        rc = roster_list(roster, source, NULL);
    npyfs_provider_release(source);
    return rc;
}

/* Several files as one source. Each is open only while it is read, since a glob can give thousands.
 */
struct files {
    struct roster names;
    /* For each name, its file and its place among that file's arrays. */
    struct file_array {
        char *const *path;
        size_t index;
    } * arrays;
    size_t capacity;
};

static int add_file(struct files *files, char *const *path, size_t skip)
{
    struct roster arrays = {0};
    struct text name = {0};
    int rc = list_one(path, &arrays);
    if (rc == 0)
        rc = grow(&files->arrays, &files->capacity, files->names.count + arrays.count);
    for (size_t i = 0; rc == 0 && i < arrays.count; i++) {
        text_truncate(&name, 0);
        text_add(&name, *path + skip, strlen(*path + skip) - strlen(NAME_SUFFIX));
        if (arrays.count > 1)
            text_add_format(&name, "/%s", arrays.items[i]->name);
        files->arrays[files->names.count] = (struct file_array){path, i};
        rc = name.failed ? text_status(&name) : roster_add(&files->names, name.data);
    }
    text_deinit(&name);
    roster_deinit(&arrays);
    return rc;
}

static int list_files(void *self, npyfs_visit_fn *visit, void *context)
{
    const struct files *files = self;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < files->names.count; i++)
        rc = visit(context, files->names.items[i]->name);
    return rc;
}

static int load_from_file(void *self, const char *name, npyfs_tensor **out_tensor)
{
    const struct files *files = self;
    const struct listed *listed = roster_find(&files->names, name);
    if (!listed)
        return -ENOENT;
    struct file_array array = files->arrays[listed->index];
    struct roster arrays = {0};
    int rc = list_one(array.path, &arrays);
    if (rc == 0 && array.index >= arrays.count)
        rc = -ENOENT;
    if (rc == 0) {
        arrays.items[array.index]->wanted = true;
        rc = roster_ask(&arrays);
    }
    if (rc == 0)
        rc = npyfs_provider_load(arrays.source, NULL, arrays.items[array.index]->name, out_tensor);
    roster_deinit(&arrays);
    return rc;
}

static void destroy_files(void *self)
{
    struct files *files = self;
    roster_deinit(&files->names);
    free(files->arrays);
    free(files);
}

static int list_several(char *const *paths, size_t count, struct roster *roster)
{
    static const npyfs_provider_ops ops = {
        .struct_size = sizeof ops,
        .list = list_files,
        .load = load_from_file,
        .destroy = destroy_files,
    };
    struct files *files = calloc(1, sizeof *files);
    if (!files)
        return error_no_memory();
    int rc = npyfs_provider_new(&ops, files, &roster->source);
    if (rc < 0)
        free(files);
    size_t skip = common_folder_size(paths, count);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = add_file(files, &paths[i], skip);
    for (size_t i = 0; rc == 0 && i < files->names.count; i++)
        rc = roster_add(roster, files->names.items[i]->name);
    return rc;
}

int source_list(char *const *paths, size_t count, struct roster *roster)
{
    if (count == 1)
        return list_one(paths, roster);
    return list_from_mount(paths, count, roster) ? 0 : list_several(paths, count, roster);
}
