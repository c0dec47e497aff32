#include "tensor/descr.h"

#include "base/grow.h"
#include "base/util.h"
#include "tensor/dtype.h"
#include "tensor/repr.h"
#include "tensor/typestr.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct parser {
    struct descr *descr;
    struct literal *literal;
    struct text string; /* the last one read */
    unsigned depth;
};

/* A type that was just added to the descr. */
struct type {
    size_t text_start;
    size_t first_run;
    uint64_t size;
    /* A subarray stands as "TYPE, SHAPE" in the text, which is how a field shows it. */
    enum {
        TYPE_SCALAR,
        TYPE_VOID,
        TYPE_RECORD,
        TYPE_SUBARRAY
    } form;
};

/* A field's name or title, as a range of the descr's text. */
struct key {
    size_t start, size;
};

struct record {
    size_t text_start;
    uint64_t size;
    /* Padding that has yet to be spelled, and where the last field before it ends in the text. */
    uint64_t gap;
    size_t gap_start;
    struct key *keys;
    size_t key_count, key_capacity;
};

static int read_type(struct parser *parser, struct type *out_type);

static int too_large(void)
{
    return error_set(EINVAL, "found a dtype larger than NumPy's limit of %d bytes",
                     TYPESTR_MAX_SIZE);
}

static int too_deep(void)
{
    return error_set(EINVAL, "found a dtype nested deeper than the limit of %d", DTYPE_MAX_DEPTH);
}

static int insert_run(struct descr *descr, size_t index, struct descr_run run)
{
    int rc = grow(&descr->runs, &descr->run_capacity, descr->run_count + 1);
    if (rc < 0)
        return rc;
    memmove(descr->runs + index + 1, descr->runs + index,
            (descr->run_count++ - index) * sizeof run);
    descr->runs[index] = run;
    return 0;
}

/* The runs from `first` on describe `size` bytes; makes them describe `count` times that. */
static int repeat_runs(struct descr *descr, size_t first, uint64_t size, uint64_t count)
{
    size_t inner = descr->run_count - first;
    if (inner == 0 || count == 0) {
        descr->run_count = first;
        return 0;
    }
    struct descr_run *run = &descr->runs[first];
    if (run->count * run->size != size)
        return insert_run(descr, first,
                          (struct descr_run){.count = count, .size = size, .inner = inner});
    run->count *= count;
    return 0;
}

static int read_scalar(struct parser *parser, struct type *type)
{
    struct descr *descr = parser->descr;
    struct typestr scalar;
    int rc = literal_string(parser->literal, &parser->string);
    if (rc < 0)
        return rc;
    rc = typestr_parse(parser->string.data, parser->string.size, &scalar);
    if (rc < 0)
        return rc;

    type->size = scalar.size;
    type->form = scalar.kind == 'V' ? TYPE_VOID : TYPE_SCALAR;
    /* NumPy could not load "<f1" again, so the field becomes a record that names the type. */
    if (scalar.kind == 'f' && scalar.size == 1) {
        text_add_string(&descr->text, dtype_of(DTYPE_FLOAT8_E5M2)->descr);
        return parser->depth < DTYPE_MAX_DEPTH ? 0 : too_deep();
    }
    bool split = descr->split_orders && scalar.order != '|';
    text_add_format(&descr->text, "'%c%c%s'", split ? '<' : scalar.order, scalar.kind, scalar.rest);
    if (!split || scalar.size == 0)
        return 0;
    return insert_run(descr, descr->run_count,
                      (struct descr_run){.count = scalar.size / scalar.word_size,
                                         .size = scalar.word_size,
                                         .big_endian = scalar.order == '>'});
}

static void parenthesize(struct text *text, size_t start)
{
    size_t size = text->size - start;
    text_add_string(text, "()");
    if (text->failed)
        return;
    memmove(text->data + start + 1, text->data + start, size);
    text->data[start] = '(';
}

/* Reads a tuple or a lone dimension, and makes `type` an array of that shape. */
static int read_subarray_shape(struct parser *parser, struct type *type)
{
    struct literal_shape shape = {.rank = 1};
    int rc = literal_peek(parser->literal) == '('
                 ? literal_shape(parser->literal, &shape)
                 : literal_integer(parser->literal, &shape.dimensions[0]);
    if (rc < 0 || shape.rank == 0)
        return rc;
    if (type->size == 0 && type->form != TYPE_RECORD)
        return error_set(EINVAL, "found a subarray of a type that has no size");

    uint64_t count = 1;
    for (size_t i = 0; i < shape.rank; i++) {
        uint64_t dimension = (uint64_t)shape.dimensions[i];
        if (dimension > TYPESTR_MAX_SIZE || !checked_mul(count, dimension, &count))
            return too_large();
    }
    if (count > TYPESTR_MAX_SIZE || count * type->size > TYPESTR_MAX_SIZE)
        return too_large();

    char spelled[REPR_SHAPE_SIZE];
    repr_shape(shape.rank, shape.dimensions, spelled);
    if (type->form == TYPE_SUBARRAY)
        parenthesize(&parser->descr->text, type->text_start);
    text_add_format(&parser->descr->text, ", %s", spelled);
    rc = repeat_runs(parser->descr, type->first_run, type->size, count);
    type->size *= count;
    type->form = TYPE_SUBARRAY;
    return rc;
}

/* "TYPE)" or "TYPE, SHAPE)": how a field ends, and also a subarray. */
static int read_shaped_type(struct parser *parser, struct type *out_type)
{
    int rc = read_type(parser, out_type);
    if (rc == 0)
        rc = literal_more(parser->literal, ')');
    if (rc <= 0)
        return rc;
    rc = read_subarray_shape(parser, out_type);
    if (rc < 0)
        return rc;
    literal_take(parser->literal, ',');
    return literal_expect(parser->literal, ')');
}

static int read_key(struct parser *parser, struct record *record)
{
    struct text *text = &parser->descr->text;
    int rc = literal_string(parser->literal, &parser->string);
    if (rc == 0)
        rc = grow(&record->keys, &record->key_capacity, record->key_count + 1);
    if (rc < 0)
        return rc;
    size_t start = text->size;
    repr_add_string(text, parser->string.data, parser->string.size);
    record->keys[record->key_count++] = (struct key){start, text->size - start};
    return 0;
}

/* A title may be any object, but only a string is a second name for its field. */
static int read_title(struct parser *parser, struct record *record)
{
    if (literal_at_string(parser->literal))
        return read_key(parser, record);
    return repr_add_literal(&parser->descr->text, parser->literal, DTYPE_MAX_DEPTH);
}

/* "NAME," or "(TITLE, NAME),". Returns 1 for an empty name with no title, else 0. */
static int read_name(struct parser *parser, struct record *record)
{
    struct text *text = &parser->descr->text;
    struct literal *literal = parser->literal;
    bool pair = literal_take(literal, '(');
    bool titled = pair && !literal_take_name(literal, "None");
    int rc = 0;
    if (titled) {
        text_add_string(text, "(");
        rc = read_title(parser, record);
        text_add_string(text, ", ");
    }
    if (rc == 0 && pair)
        rc = literal_expect(literal, ',');
    if (rc == 0)
        rc = read_key(parser, record);
    if (rc == 0 && pair) {
        literal_take(literal, ',');
        rc = literal_expect(literal, ')');
    }
    if (rc == 0)
        rc = literal_expect(literal, ',');
    text_add_string(text, titled ? "), " : ", ");
    return rc < 0 ? rc : !titled && parser->string.size == 0;
}

static void open_field(struct text *text, const struct record *record)
{
    text_add_string(text, text->size > record->text_start ? ", (" : "(");
}

/* Padding has no name, and NumPy spells all that lies between two fields as one void. */
static void replace_by_gap(struct descr *descr, struct record *record, const struct type *type)
{
    record->key_count--;
    record->gap += type->size;
    descr->run_count = type->first_run;
    text_truncate(&descr->text, record->gap_start);
    if (record->gap == 0)
        return;
    open_field(&descr->text, record);
    text_add_format(&descr->text, "'', '|V%" PRIu64 "')", record->gap);
}

static int read_field(struct parser *parser, struct record *record)
{
    struct descr *descr = parser->descr;
    if (!literal_take(parser->literal, '('))
        return literal_unexpected(parser->literal, "a field such as ('x', '<f4')");
    open_field(&descr->text, record);
    int nameless = read_name(parser, record);
    if (nameless < 0)
        return nameless;
    struct type type;
    int rc = read_shaped_type(parser, &type);
    if (rc < 0)
        return rc;
    text_add_string(&descr->text, ")");

    if (nameless && (type.form == TYPE_VOID || type.form == TYPE_SUBARRAY)) {
        replace_by_gap(descr, record, &type);
    } else {
        record->gap = 0;
        record->gap_start = descr->text.size;
    }
    for (size_t i = type.first_run; i < descr->run_count; i += 1 + descr->runs[i].inner)
        descr->runs[i].offset += record->size;
    record->size += type.size;

    if (descr->text.size > DESCR_MAX_TEXT)
        return error_set(EINVAL, "found a dtype whose text passes the limit of 1 MiB");
    return record->size > TYPESTR_MAX_SIZE ? too_large() : 0;
}

static int compare_keys(const void *left, const void *right, void *text)
{
    const struct key *a = left, *b = right;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return memcmp((char *)text + a->start, (char *)text + b->start, a->size);
}

static int check_keys_differ(struct record *record, const struct text *text)
{
    if (text->failed || record->key_count < 2)
        return text_status(text);
    qsort_r(record->keys, record->key_count, sizeof *record->keys, compare_keys, text->data);
    for (const struct key *key = record->keys + 1; key < record->keys + record->key_count; key++)
        if (compare_keys(key - 1, key, text->data) == 0)
            return error_set(EINVAL, "found two fields named %.*s", (int)key->size,
                             text->data + key->start);
    return 0;
}

static int read_record(struct parser *parser, struct type *type)
{
    struct text *text = &parser->descr->text;
    text_add_string(text, "[");
    struct record record = {.text_start = text->size, .gap_start = text->size};
    int rc = !literal_take(parser->literal, ']');
    while (rc > 0) {
        rc = read_field(parser, &record);
        if (rc == 0)
            rc = literal_more(parser->literal, ']');
    }
    text_add_string(text, "]");
    if (rc == 0)
        rc = check_keys_differ(&record, text);
    free(record.keys);
    type->size = record.size;
    type->form = TYPE_RECORD;
    return rc;
}

static int read_type(struct parser *parser, struct type *out_type)
{
    *out_type = (struct type){.text_start = parser->descr->text.size,
                              .first_run = parser->descr->run_count};
    bool is_record = literal_take(parser->literal, '[');
    if (!is_record && !(parser->depth > 0 && literal_take(parser->literal, '(')))
        return read_scalar(parser, out_type);
    if (parser->depth == DTYPE_MAX_DEPTH)
        return too_deep();
    parser->depth++;
    int rc = is_record ? read_record(parser, out_type) : read_shaped_type(parser, out_type);
    parser->depth--;
    return rc;
}

int descr_read(struct descr *descr, struct literal *literal)
{
    struct parser parser = {.descr = descr, .literal = literal};
    struct type type;
    int rc = read_type(&parser, &type);
    text_deinit(&parser.string);
    descr->size = type.size;
    return rc < 0 ? rc : text_status(&descr->text);
}

int descr_repeat(struct descr *descr, uint64_t count)
{
    return repeat_runs(descr, 0, descr->size, count);
}

void descr_deinit(struct descr *descr)
{
    text_deinit(&descr->text);
    free(descr->runs);
    *descr = (struct descr){0};
}
