/* Python's pickle machine (see its module pickletools), less the calls. */
#include "stores/torch/pickle.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"
#include "stores/torch/joblib.h"
#include "stores/torch/ndarray.h"
#include "stores/torch/rebuild.h"

#include <inttypes.h>

/*
 * Where data is skipped, longer values than these stay in the file. Such a string is no name, but
 * an array as Python 2 or protocol 2 has it.
 */
#define MAX_KEPT_BYTES 128
#define MAX_KEPT_STRING 4096

struct machine {
    struct pickle *pickle;
    struct pool *pool;
    struct pickle_reader *reader;
    uint64_t first_allowance;
    /* It reads a pickle that joblib put within another. */
    bool nested;
    struct value root;
    struct value_list stack;
    struct value_list memo;
    /* The stack's height at the last MARK, below which nothing is popped; and those before it. */
    uint32_t floor;
    struct value_list floors;
};

/* An opcode's handler, and its row in the table below. */
struct opcode {
    int (*run)(struct machine *machine, const struct opcode *opcode);
    /* How many bytes of operand follow, how many values it takes, or the value that it stands for.
     */
    int number;
    enum value_kind kind;
};

/* As an opcode's `number`: all values since the last MARK. */
enum {
    TO_MARK = -1
};

static int run_machine(struct pickle *pickle, struct pickle_reader *reader, bool nested,
                       struct value *out_root);

static uint64_t bytes_read(const struct machine *machine)
{
    return machine->first_allowance - machine->reader->allowance;
}

static int take_unsigned(struct machine *machine, int width, uint64_t *out_number)
{
    *out_number = 0;
    return pickle_reader_copy(machine->reader, out_number, (size_t)width);
}

/* Takes a value of that kind from the bytes that follow their length, which is `width` wide. */
static int take_counted(struct machine *machine, int width, enum value_kind kind,
                        struct value *out_value)
{
    struct pickle_reader *reader = machine->reader;
    uint64_t size;
    int rc = take_unsigned(machine, width, &size);
    if (rc < 0)
        return rc;
    if (reader->skips_data && size > (kind == VALUE_BYTES ? MAX_KEPT_BYTES : MAX_KEPT_STRING)) {
        rc = pickle_reader_skip(reader, size);
        return rc < 0 ? rc : value_new_blob(machine->pool, reader->at - size, size, out_value);
    }
    *out_value = (struct value){.kind = kind, .size = (uint32_t)size};
    return pickle_reader_keep(reader, size, machine->pool, &out_value->bytes);
}

static int take_line(struct machine *machine, struct value *out_line)
{
    size_t size = 0;
    int rc = pickle_reader_measure_line(machine->reader, &size);
    *out_line = (struct value){.kind = VALUE_STRING, .size = (uint32_t)size};
    return rc < 0 ? rc
                  : pickle_reader_keep(machine->reader, size + 1, machine->pool, &out_line->bytes);
}

static int push(struct machine *machine, struct value value)
{
    return value_list_add(machine->pool, &machine->stack, &value, 1);
}

static int push_node(struct machine *machine, enum value_kind kind, const struct value *items,
                     size_t count)
{
    struct value value;
    int rc = value_new(machine->pool, kind, items, count, &value);
    return rc < 0 ? rc : push(machine, value);
}

/* Pops `number` values, which stay where they are until the next push. */
static int pop(struct machine *machine, int number, struct value_list *out_values)
{
    uint32_t available = machine->stack.count - machine->floor;
    uint32_t count = number == TO_MARK ? available : (uint32_t)number;
    if (number == TO_MARK) {
        if (machine->floors.count == 0)
            return error_set(EIO, "found no mark on the stack");
        machine->floor = (uint32_t)machine->floors.items[--machine->floors.count].integer;
    } else if (count > available) {
        return error_set(EIO, "found %" PRIu32 " values on the stack, expected %d", available,
                         number);
    }
    machine->stack.count -= count;
    *out_values = (struct value_list){
        .items = count > 0 ? machine->stack.items + machine->stack.count : NULL, .count = count};
    return 0;
}

static int peek(const struct machine *machine, struct value *out_value)
{
    if (machine->stack.count == machine->floor)
        return error_set(EIO, "found no value on the stack");
    *out_value = machine->stack.items[machine->stack.count - 1];
    return 0;
}

static int run_protocol(struct machine *machine, const struct opcode *opcode)
{
    uint64_t protocol;
    int rc = take_unsigned(machine, opcode->number, &protocol);
    if (rc == 0 && protocol > 5)
        return error_set(EIO, "found protocol %" PRIu64 ", expected at most 5", protocol);
    return rc;
}

/* Frames only help a reader to buffer. */
static int run_frame(struct machine *machine, const struct opcode *opcode)
{
    uint64_t size;
    return take_unsigned(machine, opcode->number, &size);
}

static int run_mark(struct machine *machine, const struct opcode *opcode)
{
    (void)opcode;
    struct value floor = {.kind = VALUE_INT, .integer = machine->floor};
    machine->floor = machine->stack.count;
    return value_list_add(machine->pool, &machine->floors, &floor, 1);
}

/* With nothing above the last mark, POP takes that mark. */
static int run_pop(struct machine *machine, const struct opcode *opcode)
{
    struct value_list dropped;
    return pop(machine, machine->stack.count > machine->floor ? opcode->number : TO_MARK, &dropped);
}

static int run_duplicate(struct machine *machine, const struct opcode *opcode)
{
    (void)opcode;
    struct value top;
    int rc = peek(machine, &top);
    return rc < 0 ? rc : push(machine, top);
}

static int run_constant(struct machine *machine, const struct opcode *opcode)
{
    return push(machine, (struct value){.kind = opcode->kind, .integer = opcode->number});
}

/* Only the widest of the fixed-width integers is signed. */
static int run_integer(struct machine *machine, const struct opcode *opcode)
{
    uint64_t bits;
    int rc = take_unsigned(machine, opcode->number, &bits);
    return rc < 0 ? rc
                  : push(machine, (struct value){.kind = opcode->kind, .integer = (int32_t)bits});
}

static int run_long(struct machine *machine, const struct opcode *opcode)
{
    struct value digits;
    int rc = take_counted(machine, opcode->number, VALUE_BYTES, &digits);
    if (rc < 0)
        return rc;
    bool huge = digits.kind == VALUE_BLOB || digits.size > sizeof(int64_t);
    struct value value = {.kind = huge ? VALUE_OPAQUE : VALUE_INT};
    if (value.kind == VALUE_INT && digits.size > 0) {
        value.integer = digits.bytes[digits.size - 1] & 0x80 ? -1 : 0;
        memcpy(&value.integer, digits.bytes, digits.size);
    }
    return push(machine, value);
}

/* Python 2 writes integers past 32 bits in decimal, whatever the protocol. */
static int run_decimal(struct machine *machine, const struct opcode *opcode)
{
    struct value line;
    int rc = take_line(machine, &line);
    if (rc < 0)
        return rc;
    struct value value = {.kind = opcode->kind};
    bool negative = value_starts_with(line, "-");
    for (size_t i = negative; i < line.size && line.bytes[i] != 'L'; i++) {
        int digit = line.bytes[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(value.integer, 10, &value.integer) ||
            __builtin_add_overflow(value.integer, negative ? -digit : digit, &value.integer))
            value.kind = VALUE_OPAQUE;
    }
    return push(machine, value);
}

static int run_float(struct machine *machine, const struct opcode *opcode)
{
    uint64_t bits;
    int rc = take_unsigned(machine, opcode->number, &bits);
    struct value value = {.kind = opcode->kind};
    store_u64(&value.real, __builtin_bswap64(bits));
    return rc < 0 ? rc : push(machine, value);
}

static int run_bytes(struct machine *machine, const struct opcode *opcode)
{
    struct value value;
    int rc = take_counted(machine, opcode->number, opcode->kind, &value);
    return rc < 0 ? rc : push(machine, value);
}

static int run_global(struct machine *machine, const struct opcode *opcode)
{
    struct value names[2];
    int rc = take_line(machine, &names[0]);
    if (rc < 0 || (rc = take_line(machine, &names[1])) < 0)
        return rc;
    return push_node(machine, opcode->kind, names, COUNT_OF(names));
}

static int check_pairs(enum value_kind kind, size_t count)
{
    return kind == VALUE_DICT && count % 2 ? error_set(EIO, "found a key with no value") : 0;
}

/* Replaces values on the stack by a node that holds them. */
static int run_collect(struct machine *machine, const struct opcode *opcode)
{
    struct value_list values;
    int rc = pop(machine, opcode->number, &values);
    if (rc < 0 || (rc = check_pairs(opcode->kind, values.count)) < 0)
        return rc;
    return push_node(machine, opcode->kind, values.items, values.count);
}

static int run_persistent(struct machine *machine, const struct opcode *opcode)
{
    struct value top;
    int rc = run_collect(machine, opcode);
    if (rc < 0 || (rc = peek(machine, &top)) < 0)
        return rc;
    struct pickle_reader *reader = machine->reader;
    if (reader->resolve)
        return reader->resolve(reader, value_item(top, 0),
                               &machine->stack.items[machine->stack.count - 1]);
    return value_list_add(machine->pool, &machine->pickle->persistent, &top, 1);
}

/* Adds values to the list or dict below them, or to an object that acts as one. */
static int run_extend(struct machine *machine, const struct opcode *opcode)
{
    struct value_list values;
    struct value target;
    int rc = pop(machine, opcode->number, &values);
    if (rc < 0 || (rc = check_pairs(opcode->kind, values.count)) < 0 ||
        (rc = peek(machine, &target)) < 0)
        return rc;
    if (target.kind == VALUE_OBJECT) {
        struct value *part =
            &target.node->list.items[opcode->kind == VALUE_DICT ? OBJECT_DICT : OBJECT_LIST];
        if (part->kind == VALUE_ABSENT &&
            (rc = value_new(machine->pool, opcode->kind, NULL, 0, part)) < 0)
            return rc;
        target = *part;
    }
    if (target.kind != opcode->kind)
        return error_set(EIO, "found items for a value that cannot take them");
    return value_list_add(machine->pool, &target.node->list, values.items, values.count);
}

/* Keyword arguments, the third value of NEWOBJ_EX, are dropped. */
static int run_call(struct machine *machine, const struct opcode *opcode)
{
    struct value_list values;
    int rc = pop(machine, opcode->number, &values);
    if (rc < 0)
        return rc;
    if (values.count < 2 || values.items[1].kind != VALUE_TUPLE)
        return error_set(EIO, "found a call whose arguments are no tuple");
    struct value parts[OBJECT_PARTS] = {
        [OBJECT_CALLEE] = values.items[0], [OBJECT_ARGUMENTS] = values.items[1]};
    struct value object;
    rc = value_new(machine->pool, opcode->kind, parts, COUNT_OF(parts), &object);
    if (rc == 0 && (ndarray_probe(object) || rebuild_probe_further(object)))
        rc = value_list_add(machine->pool, &machine->pickle->arrays, &object, 1);
    return rc < 0 ? rc : push(machine, object);
}

/* Python 2's old-style classes: a class, and then its arguments one by one. */
static int run_instance(struct machine *machine, const struct opcode *opcode)
{
    struct value_list values;
    int rc = pop(machine, opcode->number, &values);
    if (rc < 0)
        return rc;
    if (values.count == 0)
        return error_set(EIO, "found an instance of no class");
    struct value parts[OBJECT_PARTS] = {[OBJECT_CALLEE] = values.items[0]};
    rc = value_new(machine->pool, VALUE_TUPLE, values.items + 1, values.count - 1,
                   &parts[OBJECT_ARGUMENTS]);
    return rc < 0 ? rc : push_node(machine, opcode->kind, parts, COUNT_OF(parts));
}

/* Keeps what follows the object as the one item of its list. */
static int take_joblib_data(struct machine *machine, struct value wrapper)
{
    struct value data;
    int rc = joblib_holds_objects(wrapper)
                 ? run_machine(machine->pickle, machine->reader, true, &data)
                 : joblib_skip_data(machine->reader, machine->pool, wrapper, &data);
    if (rc < 0)
        return rc;
    return value_new(machine->pool, VALUE_LIST, &data, 1, &wrapper.node->list.items[OBJECT_LIST]);
}

static int run_build(struct machine *machine, const struct opcode *opcode)
{
    struct value state, target;
    struct value_list popped;
    int rc = peek(machine, &state);
    if (rc < 0 || (rc = pop(machine, opcode->number, &popped)) < 0 ||
        (rc = peek(machine, &target)) < 0)
        return rc;
    if (target.kind != VALUE_OBJECT)
        return 0;
    target.node->list.items[OBJECT_STATE] = state;
    bool data_follows = machine->reader->skips_data && !machine->nested && joblib_probe(target);
    return data_follows ? take_joblib_data(machine, target) : 0;
}

/* MEMOIZE has no operand, and takes the next slot. */
static int run_put(struct machine *machine, const struct opcode *opcode)
{
    uint64_t slot = machine->memo.count;
    struct value top;
    int rc = opcode->number > 0 ? take_unsigned(machine, opcode->number, &slot) : 0;
    if (rc < 0 || (rc = peek(machine, &top)) < 0)
        return rc;
    /* Picklers count their slots up, so that no more are needed than there are bytes. */
    if (slot > bytes_read(machine) + UINT8_MAX)
        return error_set(EIO, "found memo slot %" PRIu64 ", expected at most %" PRIu64, slot,
                         bytes_read(machine) + UINT8_MAX);
    while (rc == 0 && machine->memo.count <= slot)
        rc = value_list_add(machine->pool, &machine->memo, &(struct value){0}, 1);
    if (rc == 0)
        machine->memo.items[slot] = top;
    return rc;
}

static int run_get(struct machine *machine, const struct opcode *opcode)
{
    uint64_t slot;
    int rc = take_unsigned(machine, opcode->number, &slot);
    if (rc < 0)
        return rc;
    if (slot >= machine->memo.count || machine->memo.items[slot].kind == VALUE_ABSENT)
        return error_set(EIO, "found nothing in memo slot %" PRIu64, slot);
    return push(machine, machine->memo.items[slot]);
}

enum {
    OPCODE_STOP = '.'
};

static const struct opcode opcodes[UINT8_MAX + 1] = {
    [0x80] = {run_protocol, 1, VALUE_ABSENT},      /* PROTO */
    [0x95] = {run_frame, 8, VALUE_ABSENT},         /* FRAME */
    [0x98] = {run_frame, 0, VALUE_ABSENT},         /* READONLY_BUFFER */
    ['('] = {run_mark, 0, VALUE_ABSENT},           /* MARK */
    ['0'] = {run_pop, 1, VALUE_ABSENT},            /* POP */
    ['1'] = {run_pop, TO_MARK, VALUE_ABSENT},      /* POP_MARK */
    ['2'] = {run_duplicate, 0, VALUE_ABSENT},      /* DUP */
    ['q'] = {run_put, 1, VALUE_ABSENT},            /* BINPUT */
    ['r'] = {run_put, 4, VALUE_ABSENT},            /* LONG_BINPUT */
    [0x94] = {run_put, 0, VALUE_ABSENT},           /* MEMOIZE */
    ['h'] = {run_get, 1, VALUE_ABSENT},            /* BINGET */
    ['j'] = {run_get, 4, VALUE_ABSENT},            /* LONG_BINGET */
    ['N'] = {run_constant, 0, VALUE_NONE},         /* NONE */
    [0x88] = {run_constant, true, VALUE_BOOL},     /* NEWTRUE */
    [0x89] = {run_constant, false, VALUE_BOOL},    /* NEWFALSE */
    [0x97] = {run_constant, 0, VALUE_OPAQUE},      /* NEXT_BUFFER */
    ['K'] = {run_integer, 1, VALUE_INT},           /* BININT1 */
    ['M'] = {run_integer, 2, VALUE_INT},           /* BININT2 */
    ['J'] = {run_integer, 4, VALUE_INT},           /* BININT */
    [0x82] = {run_integer, 1, VALUE_OPAQUE},       /* EXT1 */
    [0x83] = {run_integer, 2, VALUE_OPAQUE},       /* EXT2 */
    [0x84] = {run_integer, 4, VALUE_OPAQUE},       /* EXT4 */
    [0x8a] = {run_long, 1, VALUE_INT},             /* LONG1 */
    [0x8b] = {run_long, 4, VALUE_INT},             /* LONG4 */
    ['I'] = {run_decimal, 0, VALUE_INT},           /* INT */
    ['L'] = {run_decimal, 0, VALUE_INT},           /* LONG */
    ['G'] = {run_float, 8, VALUE_FLOAT},           /* BINFLOAT */
    ['U'] = {run_bytes, 1, VALUE_STRING},          /* SHORT_BINSTRING */
    ['T'] = {run_bytes, 4, VALUE_STRING},          /* BINSTRING */
    [0x8c] = {run_bytes, 1, VALUE_STRING},         /* SHORT_BINUNICODE */
    ['X'] = {run_bytes, 4, VALUE_STRING},          /* BINUNICODE */
    [0x8d] = {run_bytes, 8, VALUE_STRING},         /* BINUNICODE8 */
    ['C'] = {run_bytes, 1, VALUE_BYTES},           /* SHORT_BINBYTES */
    ['B'] = {run_bytes, 4, VALUE_BYTES},           /* BINBYTES */
    [0x8e] = {run_bytes, 8, VALUE_BYTES},          /* BINBYTES8 */
    [0x96] = {run_bytes, 8, VALUE_BYTES},          /* BYTEARRAY8 */
    ['c'] = {run_global, 0, VALUE_GLOBAL},         /* GLOBAL */
    [0x93] = {run_collect, 2, VALUE_GLOBAL},       /* STACK_GLOBAL */
    ['Q'] = {run_persistent, 1, VALUE_PERSISTENT}, /* BINPERSID */
    [')'] = {run_collect, 0, VALUE_TUPLE},         /* EMPTY_TUPLE */
    [0x85] = {run_collect, 1, VALUE_TUPLE},        /* TUPLE1 */
    [0x86] = {run_collect, 2, VALUE_TUPLE},        /* TUPLE2 */
    [0x87] = {run_collect, 3, VALUE_TUPLE},        /* TUPLE3 */
    ['t'] = {run_collect, TO_MARK, VALUE_TUPLE},   /* TUPLE */
    [']'] = {run_collect, 0, VALUE_LIST},          /* EMPTY_LIST */
    ['l'] = {run_collect, TO_MARK, VALUE_LIST},    /* LIST */
    [0x8f] = {run_collect, 0, VALUE_LIST},         /* EMPTY_SET */
    [0x91] = {run_collect, TO_MARK, VALUE_LIST},   /* FROZENSET */
    ['}'] = {run_collect, 0, VALUE_DICT},          /* EMPTY_DICT */
    ['d'] = {run_collect, TO_MARK, VALUE_DICT},    /* DICT */
    ['a'] = {run_extend, 1, VALUE_LIST},           /* APPEND */
    ['e'] = {run_extend, TO_MARK, VALUE_LIST},     /* APPENDS */
    [0x90] = {run_extend, TO_MARK, VALUE_LIST},    /* ADDITEMS */
    ['s'] = {run_extend, 2, VALUE_DICT},           /* SETITEM */
    ['u'] = {run_extend, TO_MARK, VALUE_DICT},     /* SETITEMS */
    ['R'] = {run_call, 2, VALUE_OBJECT},           /* REDUCE */
    [0x81] = {run_call, 2, VALUE_OBJECT},          /* NEWOBJ */
    [0x92] = {run_call, 3, VALUE_OBJECT},          /* NEWOBJ_EX */
    ['o'] = {run_instance, TO_MARK, VALUE_OBJECT}, /* OBJ */
    ['b'] = {run_build, 1, VALUE_ABSENT},          /* BUILD */
};

/* Returns 1 after the last opcode. */
static int step(struct machine *machine)
{
    uint64_t code;
    int rc = take_unsigned(machine, 1, &code);
    if (rc < 0)
        return rc;
    if (code == OPCODE_STOP)
        return (rc = peek(machine, &machine->root)) < 0 ? rc : 1;
    if (!opcodes[code].run)
        return error_set(EIO, "found opcode 0x%02" PRIx64 ", expected one of protocols 2 to 5",
                         code);
    return opcodes[code].run(machine, &opcodes[code]);
}

static int run_machine(struct pickle *pickle, struct pickle_reader *reader, bool nested,
                       struct value *out_root)
{
    struct machine machine = {.pickle = pickle,
                              .pool = &pickle->pool,
                              .reader = reader,
                              .first_allowance = reader->allowance,
                              .nested = nested};
    uint64_t at;
    int rc;
    do {
        at = reader->at;
        rc = step(&machine);
    } while (rc == 0);
    *out_root = machine.root;
    if (nested)
        return rc < 0 ? rc : 0;
    pickle->size += bytes_read(&machine);
    if (rc == -EIO || rc == -ENODATA)
        return error_prefix(rc, "damaged pickle, at byte %" PRIu64, at);
    return rc < 0 ? rc : 0;
}

bool pickle_probe(const uint8_t *head, size_t size)
{
    return size > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 && opcodes[head[2]].run;
}

int pickle_read_more(struct pickle *pickle, struct pickle_reader *reader)
{
    return run_machine(pickle, reader, false, &pickle->root);
}

int pickle_read(struct pickle *pickle, struct pickle_reader *reader)
{
    *pickle = (struct pickle){0};
    return pickle_read_more(pickle, reader);
}

int pickle_parse(struct pickle *pickle, const uint8_t *bytes, size_t size)
{
    size = min_u64(size, UINT32_MAX);
    struct pickle_reader reader = {
        .end = size, .allowance = size, .window = bytes, .window_size = size};
    return pickle_read(pickle, &reader);
}

void pickle_deinit(struct pickle *pickle)
{
    pool_deinit(&pickle->pool);
}
