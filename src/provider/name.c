#include "provider/name.h"

#include "base/table.h"
#include "base/util.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define SUFFIX_SIZE (sizeof NAME_SUFFIX - 1)
#define ENCODED_NUL "\xc0\x80"
#define ESCAPE "%%"
/* "%~" and 16 hexadecimal digits. Paths are stored, so the key of that hash can never change. */
#define CUT_MARK_SIZE 18
#define CUT_KEY UINT64_C(0x6e70796673)

enum role {
    ROLE_LEAF,
    ROLE_FOLDER,
    ROLE_TOP_FOLDER,
};

struct part {
    const char *bytes;
    size_t size;
};

static bool part_is(struct part part, const char *string)
{
    return part.size == strlen(string) && memcmp(part.bytes, string, part.size) == 0;
}

static bool part_has_at(struct part part, size_t at, const char *string)
{
    size_t size = strlen(string);
    return range_fits(at, size, part.size) && memcmp(part.bytes + at, string, size) == 0;
}

static bool part_has_suffix(struct part part)
{
    return part.size >= SUFFIX_SIZE && part_has_at(part, part.size - SUFFIX_SIZE, NAME_SUFFIX);
}

static struct part first_part(const char *string)
{
    return (struct part){string, (size_t)(strchrnul(string, '/') - string)};
}

static size_t count_slashes(const char *string)
{
    size_t count = 0;
    for (; (string = strchr(string, '/')); string++)
        count++;
    return count;
}

static size_t room_for(enum role role)
{
    return role == ROLE_LEAF ? NAME_MAX - SUFFIX_SIZE : NAME_MAX;
}

static bool is_special(struct part part)
{
    return part.size == 0 || part_is(part, ".") || part_is(part, "..");
}

static bool needs_escape(struct part part, enum role role)
{
    if (is_special(part) || part.size > room_for(role) || part_has_at(part, 0, ESCAPE) ||
        memmem(part.bytes, part.size, ENCODED_NUL, 2))
        return true;
    if (role == ROLE_TOP_FOLDER &&
        (part_is(part, ".raw") || part_is(part, ".snapshots") || part_is(part, ".errors")))
        return true;
    return role != ROLE_LEAF && part_has_suffix(part);
}

/* A part as it stands in a path. */
struct spelling {
    char bytes[NAME_MAX + 4];
    size_t size;
    bool cut;
};

static void spell_escaped(struct part part, enum role role, struct spelling *out)
{
    size_t room = room_for(role);
    size_t dot = role != ROLE_LEAF && part_has_suffix(part) ? part.size - SUFFIX_SIZE : SIZE_MAX;
    size_t cut_at = 2;
    memcpy(out->bytes, ESCAPE, 2);
    out->size = 2;
    for (size_t at = 0; at < part.size && out->size <= room; at++) {
        /* A cut splits neither an escape nor a character. */
        if (out->size <= room - CUT_MARK_SIZE && (part.bytes[at] & 0xc0) != 0x80)
            cut_at = out->size;
        if (part_has_at(part, at, ENCODED_NUL)) {
            out->size += (size_t)sprintf(out->bytes + out->size, "%%00");
            at++;
        } else if (part.bytes[at] == '%' || at == dot) {
            out->size += (size_t)sprintf(out->bytes + out->size, "%%%02X", part.bytes[at]);
        } else {
            out->bytes[out->size++] = part.bytes[at];
        }
    }
    out->cut = out->size > room;
    if (out->cut)
        out->size = cut_at + (size_t)sprintf(out->bytes + cut_at, "%%~%016" PRIx64,
                                             hash_keyed(CUT_KEY, part.bytes, part.size));
}

static bool is_spelled(struct part part, enum role role, struct part spelled)
{
    struct spelling spelling;
    if (!needs_escape(part, role))
        return false;
    spell_escaped(part, role, &spelling);
    return spelling.size == spelled.size &&
           memcmp(spelling.bytes, spelled.bytes, spelled.size) == 0;
}

static enum role role_of(size_t position, size_t folder_count)
{
    if (position == folder_count)
        return ROLE_LEAF;
    return position == 0 ? ROLE_TOP_FOLDER : ROLE_FOLDER;
}

static int add_parts(const char *name, size_t folder_count, struct text *path)
{
    if (folder_count > NAME_MAX_DEPTH)
        return error_set(ENAMETOOLONG, "found %zu nested folders, expected at most %d",
                         folder_count, NAME_MAX_DEPTH);
    bool cut = false;
    for (size_t position = 0;; position++) {
        struct part part = first_part(name);
        enum role role = role_of(position, folder_count);
        if (needs_escape(part, role)) {
            struct spelling spelling;
            spell_escaped(part, role, &spelling);
            text_add(path, spelling.bytes, spelling.size);
            cut |= spelling.cut;
        } else {
            text_add(path, part.bytes, part.size);
        }
        if (role == ROLE_LEAF)
            text_add(path, NAME_SUFFIX, SUFFIX_SIZE);
        if (!name[part.size])
            return path->failed ? text_status(path) : cut;
        text_add(path, "/", 1);
        name += part.size + 1;
    }
}

int name_to_path(const char *name, struct text *path)
{
    return add_parts(name, count_slashes(name), path);
}

int name_to_folder(const char *scope, struct text *path)
{
    if (scope && *scope)
        return add_parts(scope, count_slashes(scope) + 1, path);
    text_add(path, "", 0);
    return text_status(path);
}

static void add_replacing(struct text *text, struct part rest, struct part from, struct part to)
{
    for (const char *found; (found = memmem(rest.bytes, rest.size, from.bytes, from.size));) {
        size_t before = (size_t)(found - rest.bytes);
        text_add(text, rest.bytes, before);
        text_add(text, to.bytes, to.size);
        rest = (struct part){found + from.size, rest.size - before - from.size};
    }
    text_add(text, rest.bytes, rest.size);
}

void name_add_bytes(struct text *name, const void *bytes, size_t size)
{
    add_replacing(name, (struct part){size ? bytes : "", size}, (struct part){"", 1},
                  (struct part){ENCODED_NUL, 2});
}

void name_to_bytes(const char *name, struct text *bytes)
{
    add_replacing(bytes, (struct part){name, strlen(name)}, (struct part){ENCODED_NUL, 2},
                  (struct part){"", 1});
}

/* Adds the part that is `spelled` so. False if no part is. */
static bool add_unescaped(struct part spelled, enum role role, struct text *name)
{
    if (!part_has_at(spelled, 0, ESCAPE)) {
        text_add(name, spelled.bytes, spelled.size);
        return !needs_escape(spelled, role);
    }
    size_t start = name->size;
    text_add(name, "", 0);
    for (size_t at = 2; at < spelled.size;) {
        const char *plain = part_has_at(spelled, at, "%25")   ? "%"
                            : part_has_at(spelled, at, "%2E") ? "."
                            : part_has_at(spelled, at, "%00") ? ENCODED_NUL
                                                              : NULL;
        text_add(name, plain ? plain : spelled.bytes + at, plain ? strlen(plain) : 1);
        at += plain ? 3 : 1;
    }
    return !name->failed &&
           is_spelled((struct part){name->data + start, name->size - start}, role, spelled);
}

/* The part that has `behind` others behind it; an empty one if there is none. */
static struct part part_from_end(const char *string, size_t behind)
{
    size_t slashes = count_slashes(string);
    if (slashes < behind)
        return (struct part){"", 0};
    for (; slashes > behind; slashes--)
        string = strchr(string, '/') + 1;
    return first_part(string);
}

int name_restore(const char *path, const char *kept, struct text *name)
{
    size_t start = name->size;
    size_t size = strlen(path) - (path_is_tensor(path) ? SUFFIX_SIZE : 0);
    size_t folder_count = count_slashes(path);
    bool valid = true;
    const char *at = path;
    for (size_t position = 0; valid && position <= folder_count; position++) {
        enum role role = role_of(position, folder_count);
        struct part spelled = first_part(at);
        if (role == ROLE_LEAF)
            spelled.size = size - (size_t)(at - path);
        struct part whole = part_from_end(kept ? kept : "", folder_count - position);
        if (whole.size > 0 && is_spelled(whole, role, spelled))
            text_add(name, whole.bytes, whole.size);
        else
            valid = add_unescaped(spelled, role, name);
        if (role != ROLE_LEAF) {
            text_add(name, "/", 1);
            at += spelled.size + 1;
        }
    }
    if (!valid) {
        text_truncate(name, start);
        text_add(name, path, size);
    }
    return text_status(name);
}

int name_from_path(const char *path, struct text *name)
{
    return name_restore(path, NULL, name);
}

int name_in_scope(const char *scope, const char *key, char **out_name)
{
    struct text name = {0};
    *out_name = NULL;
    if (!key)
        return error_set(EINVAL, "found NULL, expected a tensor's name");
    if (scope && *scope) {
        text_add_string(&name, scope);
        text_add(&name, "/", 1);
    }
    text_add_string(&name, key);
    return text_finish(&name, out_name);
}

bool path_is_valid(const char *path)
{
    if (!*path)
        return true;
    for (;;) {
        struct part part = first_part(path);
        if (is_special(part) || part.size > NAME_MAX)
            return false;
        if (!path[part.size])
            return true;
        path += part.size + 1;
    }
}

bool path_is_tensor(const char *path)
{
    return part_has_suffix((struct part){path, strlen(path)});
}

const char *path_leaf(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t path_parent_size(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

const char *path_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    if (size == 0)
        return path;
    if (strncmp(path, folder, size) != 0)
        return NULL;
    if (path[size] == '/')
        return path + size + 1;
    return path[size] ? NULL : path + size;
}

int path_join(const char *folder, const char *leaf, char **out_path)
{
    if (asprintf(out_path, "%s%s%s", folder, *folder && *leaf ? "/" : "", leaf) >= 0)
        return 0;
    *out_path = NULL;
    return error_no_memory();
}

size_t path_stem_size(const char *leaf)
{
    const char *dot = strrchr(leaf, '.');
    return dot && dot > leaf ? (size_t)(dot - leaf) : strlen(leaf);
}
