/* A recipe as text: a first line, then lines of "KEY=VALUE" with "%" and controls as %XX. */
#include "source/recipe.h"

#include "provider/name.h"

#include <ctype.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define FIRST_LINE "npyfs recipe 1\n"

static void add_line(struct text *text, const char *key, const char *value)
{
    if (!value)
        return;
    text_add_format(text, "%s=", key);
    for (; *value; value++) {
        if (*value == '%' || (unsigned char)*value < ' ')
            text_add_format(text, "%%%02X", (unsigned char)*value);
        else
            text_add(text, value, 1);
    }
    text_add(text, "\n", 1);
}

int recipe_encode(const struct recipe *recipe, char **out_text)
{
    struct text text = {0};
    text_add_string(&text, FIRST_LINE);
    add_line(&text, "arena", recipe->arena);
    for (size_t i = 0; i < recipe->store_count; i++) {
        add_line(&text, "store", recipe->stores[i].path);
        add_line(&text, "scope", recipe->stores[i].scope);
    }
    add_line(&text, "overlay", recipe->overlay);
    add_line(&text, "snapshot", recipe->snapshot);
    add_line(&text, "folder", recipe->folder);
    add_line(&text, "access", recipe->read_only ? "ro" : NULL);
    add_line(&text, "weights", recipe->dequantize ? "dequantized" : NULL);
    return text_finish(&text, out_text);
}

static bool unescape(char *value)
{
    for (const char *in = value; (*value = *in); value++, in++) {
        if (*in != '%')
            continue;
        if (!isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2]))
            return false;
        *value = (char)strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
        if (!*value)
            return false;
        in += 2;
    }
    return true;
}

static bool read_line(struct recipe *recipe, struct recipe_store *stores, char *line)
{
    const char *key = strsep(&line, "=");
    if (!line || !unescape(line))
        return false;
    if (strcmp(key, "arena") == 0)
        recipe->arena = line;
    else if (strcmp(key, "store") == 0)
        stores[recipe->store_count++] = (struct recipe_store){"", line};
    else if (strcmp(key, "scope") == 0 && recipe->store_count > 0)
        stores[recipe->store_count - 1].scope = line;
    else if (strcmp(key, "overlay") == 0)
        recipe->overlay = line;
    else if (strcmp(key, "snapshot") == 0)
        recipe->snapshot = line;
    else if (strcmp(key, "folder") == 0 && path_is_valid(line))
        recipe->folder = line;
    else if (strcmp(key, "access") == 0 && strcmp(line, "ro") == 0)
        recipe->read_only = true;
    else if (strcmp(key, "weights") == 0 && strcmp(line, "dequantized") == 0)
        recipe->dequantize = true;
    else
        return false;
    return true;
}

static int not_understood(void)
{
    return error_set(EPROTONOSUPPORT, "it is described in a way that npyfs %s does not understand",
                     NPYFS_VERSION);
}

int recipe_decode(const char *text, struct recipe **out_recipe)
{
    *out_recipe = NULL;
    if (strncmp(text, FIRST_LINE, strlen(FIRST_LINE)) != 0)
        return not_understood();
    text += strlen(FIRST_LINE);
    size_t size = strlen(text) + 1, line_count = 1;
    for (const char *at = text; (at = strchr(at, '\n')); at++)
        line_count++;

    struct block {
        struct recipe recipe;
        struct recipe_store stores[];
    } *block = calloc(1, sizeof *block + line_count * sizeof *block->stores + size);
    if (!block)
        return error_no_memory();
    block->recipe.stores = block->stores;
    for (char *rest = memcpy(block->stores + line_count, text, size); rest && *rest;) {
        if (!read_line(&block->recipe, block->stores, strsep(&rest, "\n"))) {
            free(block);
            return not_understood();
        }
    }
    *out_recipe = &block->recipe;
    return 0;
}

int recipe_of_folder(const char *path, struct recipe **out_recipe)
{
    *out_recipe = NULL;
    struct statfs filesystem;
    if (statfs(path, &filesystem) < 0) {
        if (errno != ENOTCONN)
            return 0;
        return error_set(ENOTCONN, "%s is in a stale mount; run \"npyfs unmount\" on that", path);
    }
    if (filesystem.f_type != FUSE_SUPER_MAGIC)
        return 0;

    char *text = calloc(1, XATTR_SIZE_MAX + 1);
    if (!text)
        return error_no_memory();
    int rc = 0;
    if (getxattr(path, RECIPE_XATTR, text, XATTR_SIZE_MAX) > 0)
        rc = recipe_decode(text, out_recipe);
    free(text);
    return rc < 0 ? error_prefix(rc, "the mount at %s", path) : 0;
}

int recipe_absolute(const char *path, char **out_path)
{
    *out_path = NULL;
    if (!path || !*path)
        return error_set(EINVAL, "found no path");
    if (*path == '/')
        return path_join("", path, out_path);
    char *folder = getcwd(NULL, 0);
    if (!folder)
        return error_from_errno("cannot find the current folder, for %s", path);
    int rc = path_join(folder, path, out_path);
    free(folder);
    return rc;
}
