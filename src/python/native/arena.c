/* What arenas have beyond other providers: shared tensors, versions, waits and snapshots. */
#include "native.h"

#include "arena/arena.h"

#define HANDLE "npyfs.arena"

static void destroy_handle(PyObject *handle)
{
    npyfs_arena *arena = PyCapsule_GetPointer(handle, HANDLE);
    WITHOUT_GIL(npyfs_arena_close(arena));
}

static int parse_arena(PyObject *object, void *out_arena)
{
    return (*(npyfs_arena **)out_arena = PyCapsule_GetPointer(object, HANDLE)) != NULL;
}

/* Bytes, or None for NULL. */
static int parse_optional_name(PyObject *object, void *out_name)
{
    *(const char **)out_name = NULL;
    return object == Py_None || PyArg_Parse(object, "y", out_name);
}

static PyObject *open_arena(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    unsigned long long capacity, timeout_ms, wait_ms = 0;
    npyfs_options options = default_options();
    if (!PyArg_ParseTuple(args, "yIKK|K", &path, &options.flags, &capacity, &timeout_ms, &wait_ms))
        return NULL;
    options.capacity = capacity;
    options.timeout_ms = timeout_ms;
    options.wait_ms = wait_ms;

    npyfs_arena *arena;
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_open(path, &options, &arena));
    if (rc < 0)
        return result_error(rc);
    PyObject *handle = PyCapsule_New(arena, HANDLE, destroy_handle);
    if (!handle)
        npyfs_arena_close(arena);
    return handle;
}

static PyObject *shun_stopped(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_arena *arena;
    if (!parse_arena(handle, &arena))
        return NULL;
    arena_shun_stopped(arena);
    return result_none(0);
}

static PyObject *writer_is_stopped(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_arena *arena;
    return parse_arena(handle, &arena) ? PyBool_FromLong(arena_writer_is_stopped(arena)) : NULL;
}

static PyObject *arena_provider(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_arena *arena;
    if (!parse_arena(handle, &arena))
        return NULL;
    return result_provider(0, npyfs_provider_retain(npyfs_arena_provider(arena)));
}

static PyObject *arena_share(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_arena *arena;
    const char *name, *dtype;
    struct axes shape;
    if (!PyArg_ParseTuple(args, "O&ysO&", parse_arena, &arena, &name, &dtype, parse_axes, &shape))
        return NULL;
    npyfs_tensor *tensor;
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_share(arena, name, dtype, shape.count, shape.values, &tensor));
    return result_tensor(rc, tensor);
}

static PyObject *arena_version(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_arena *arena;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&O&", parse_arena, &arena, parse_optional_name, &name))
        return NULL;
    uint64_t version = 0;
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_version(arena, name, &version));
    return result_number(rc, version);
}

static PyObject *arena_wait(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_arena *arena;
    const char *name;
    unsigned long long after;
    long long timeout_ms;
    if (!PyArg_ParseTuple(args, "O&O&KL", parse_arena, &arena, parse_optional_name, &name, &after,
                          &timeout_ms))
        return NULL;
    uint64_t version = 0;
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_wait(arena, name, after, timeout_ms, &version));
    return result_number(rc, version);
}

static PyObject *call_with_name(int (*function)(npyfs_arena *, const char *), PyObject *args)
{
    npyfs_arena *arena;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&y", parse_arena, &arena, &name))
        return NULL;
    int rc;
    WITHOUT_GIL(rc = function(arena, name));
    return result_none(rc);
}

static PyObject *arena_snapshot(PyObject *Py_UNUSED(module), PyObject *args)
{
    return call_with_name(npyfs_arena_snapshot, args);
}

static PyObject *arena_snapshot_drop(PyObject *Py_UNUSED(module), PyObject *args)
{
    return call_with_name(npyfs_arena_snapshot_drop, args);
}

static PyObject *arena_snapshot_list(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_arena *arena;
    if (!parse_arena(handle, &arena))
        return NULL;
    struct strings names = {0};
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_snapshot_list(arena, strings_add, &names));
    return result_strings(rc, &names);
}

static PyObject *arena_snapshot_open(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_arena *arena;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&y", parse_arena, &arena, &name))
        return NULL;
    npyfs_provider *provider;
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_snapshot_open(arena, name, &provider));
    return result_provider(rc, provider);
}

static PyObject *arena_usage(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_arena *arena;
    if (!parse_arena(handle, &arena))
        return NULL;
    uint64_t used, capacity;
    int rc;
    WITHOUT_GIL(rc = npyfs_arena_usage(arena, &used, &capacity));
    if (rc < 0)
        return result_error(rc);
    return Py_BuildValue("KK", (unsigned long long)used, (unsigned long long)capacity);
}

PyMethodDef arena_functions[] = {
    {"arena_open", open_arena, METH_VARARGS, NULL},
    {"arena_shun_stopped", shun_stopped, METH_O, NULL},
    {"arena_writer_is_stopped", writer_is_stopped, METH_O, NULL},
    {"arena_provider", arena_provider, METH_O, NULL},
    {"arena_share", arena_share, METH_VARARGS, NULL},
    {"arena_version", arena_version, METH_VARARGS, NULL},
    {"arena_wait", arena_wait, METH_VARARGS, NULL},
    {"arena_snapshot", arena_snapshot, METH_VARARGS, NULL},
    {"arena_snapshot_drop", arena_snapshot_drop, METH_VARARGS, NULL},
    {"arena_snapshot_list", arena_snapshot_list, METH_O, NULL},
    {"arena_snapshot_open", arena_snapshot_open, METH_VARARGS, NULL},
    {"arena_usage", arena_usage, METH_O, NULL},
    {0},
};
