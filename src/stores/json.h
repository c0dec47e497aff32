/*
 * JSON for the formats that hold some. An index may be 100 MB long, and Jansson's tree of it would
 * be ten times that, so a walk hands Jansson one member of an object at a time.
 */
#ifndef STORES_JSON_H
#define STORES_JSON_H

#include "base/file.h"
#include "tensor/layout.h"

#include <jansson.h>

/* The most text that becomes one tree. A string may be longer. */
#define WALK_MAX_VALUE (1 << 20)

struct walk;

/* Sees a member's key, which may hold NULs, and must take its value from the walk. */
typedef int member_fn(void *context, struct walk *walk, const char *key, size_t key_size);

/* Visits the members of the object that is all of `size` bytes of a file. */
int walk_file(const struct input *input, uint64_t offset, uint64_t size, member_fn *visit,
              void *context);

/* The same for text in memory. Messages count its bytes from `offset`. */
int walk_text(const char *text, size_t size, uint64_t offset, member_fn *visit, void *context);

/* Takes the next value, which has to be an object, by visiting its members. */
int walk_object(struct walk *walk, member_fn *visit, void *context);

/*
 * Takes the next value whole, for json_decref(). NaN, the infinities and integers past 64 bits,
 * which Python writes and reads, become strings.
 */
int walk_value(struct walk *walk, json_t **out_value);

/* The first character of the next value, or EOF. */
int walk_peek(struct walk *walk);

/* How many of the bytes at the start are JSON's white space. */
size_t space_size(const void *text, size_t size);

/* Whether `value` is the string `expected`, with no NUL and more after it. */
bool is_json_string(const json_t *value, const char *expected);

/* The type to which `name_of` gives the name `value`; DTYPE_OTHER if there is none. */
enum dtype_id type_from_json(const json_t *value, const char *(*name_of)(enum dtype_id));

/* Reads a list of dimensions. */
int shape_from_json(const json_t *value, int64_t shape[NPYFS_MAX_RANK], size_t *out_rank);

/* A string of any bytes, with U+FFFD for those that are not UTF-8. NULL without memory. */
json_t *bytes_to_json(const char *bytes, size_t size);

/*
 * Gives `value` to an object, unless it has the key already; a NULL value is -ENOMEM. A key's NULs
 * become U+FFFD too, since Jansson would not read them back.
 */
int add_json_member(json_t *object, const char *key, size_t key_size, json_t *value);

/* A member_fn for metadata: gives the member, which has to be a string, to a JSON object. */
int add_string_member(void *object, struct walk *walk, const char *key, size_t key_size);

#endif
