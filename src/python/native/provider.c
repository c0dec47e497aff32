/* Providers: opening, listing and loading from any source. */
#include "native.h"

#include "provider/provider.h"

#include <stdlib.h>

#define HANDLE "npyfs.provider"

static void destroy_handle(PyObject *handle)
{
    npyfs_provider *provider = PyCapsule_GetPointer(handle, HANDLE);
    WITHOUT_GIL(npyfs_provider_release(provider));
}

PyObject *result_provider(int rc, npyfs_provider *provider)
{
    if (rc < 0)
        return result_error(rc);
    PyObject *handle = PyCapsule_New(provider, HANDLE, destroy_handle);
    if (!handle)
        npyfs_provider_release(provider);
    return handle;
}

int parse_provider(PyObject *object, void *out_provider)
{
    return (*(npyfs_provider **)out_provider = PyCapsule_GetPointer(object, HANDLE)) != NULL;
}

static PyObject *call_open(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    npyfs_options options = default_options();
    PyObject *overlay = Py_None;
    unsigned long long wait_ms = 0;
    if (!PyArg_ParseTuple(args, "yI|OK", &path, &options.flags, &overlay, &wait_ms) ||
        (overlay != Py_None && !PyArg_Parse(overlay, "y", &options.overlay)))
        return NULL;
    options.wait_ms = wait_ms;
    npyfs_provider *provider;
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_open(path, &options, &provider));
    return result_provider(rc, provider);
}

static PyObject *call_freeze(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_provider *provider, *frozen;
    if (!parse_provider(handle, &provider))
        return NULL;
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_freeze(provider, &frozen));
    return result_provider(rc, frozen);
}

static PyObject *call_list(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_provider *provider;
    if (!parse_provider(handle, &provider))
        return NULL;
    struct strings names = {0};
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_list(provider, NULL, strings_add, &names));
    return result_strings(rc, &names);
}

static PyObject *call_metadata(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_provider *provider;
    if (!parse_provider(handle, &provider))
        return NULL;
    char *json;
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_metadata(provider, &json));
    if (rc < 0)
        return result_error(rc);
    PyObject *result = PyBytes_FromString(json);
    free(json);
    return result;
}

static PyObject *call_load(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_provider *provider;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&y", parse_provider, &provider, &name))
        return NULL;
    npyfs_tensor *tensor;
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_load(provider, NULL, name, &tensor));
    return result_tensor(rc, tensor);
}

static PyObject *is_offered(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_provider *provider;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&y", parse_provider, &provider, &name))
        return NULL;
    struct place place;
    int rc;
    WITHOUT_GIL(rc = provider_find(provider, name, &place));
    free(place.path);
    return PyBool_FromLong(rc == 0 && place.entry.offered);
}

static PyObject *call_notify(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_provider *provider;
    int event;
    if (!PyArg_ParseTuple(args, "O&i", parse_provider, &provider, &event))
        return NULL;
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_notify(provider, (npyfs_event)event));
    return result_none(rc);
}

PyMethodDef provider_functions[] = {
    {"provider_open", call_open, METH_VARARGS, NULL},
    {"provider_freeze", call_freeze, METH_O, NULL},
    {"provider_list", call_list, METH_O, NULL},
    {"provider_metadata", call_metadata, METH_O, NULL},
    {"provider_load", call_load, METH_VARARGS, NULL},
    {"provider_is_offered", is_offered, METH_VARARGS, NULL},
    {"provider_notify", call_notify, METH_VARARGS, NULL},
    {0},
};
