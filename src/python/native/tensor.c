/* Tensors, and their exchange with arrays, DLPack capsules and memref descriptors. */
#include "native.h"

#define HANDLE "npyfs.tensor"
#define DLPACK_LEGACY "dltensor"
#define DLPACK_VERSIONED "dltensor_versioned"

/* Letting go of a provider's tensor may give pages back, which takes time. */
static void destroy_handle(PyObject *handle)
{
    npyfs_tensor *tensor = PyCapsule_GetPointer(handle, HANDLE);
    if (npyfs_tensor_version(tensor) != 0)
        WITHOUT_GIL(npyfs_tensor_release(tensor));
    else
        npyfs_tensor_release(tensor);
}

PyObject *result_tensor(int rc, npyfs_tensor *tensor)
{
    if (rc < 0)
        return result_error(rc);
    PyObject *handle = PyCapsule_New(tensor, HANDLE, destroy_handle);
    if (!handle)
        npyfs_tensor_release(tensor);
    return handle;
}

int parse_tensor(PyObject *object, void *out_tensor)
{
    return (*(npyfs_tensor **)out_tensor = PyCapsule_GetPointer(object, HANDLE)) != NULL;
}

static PyObject *result_owned(int rc, npyfs_tensor *tensor, PyObject *owner)
{
    if (rc == 0)
        Py_INCREF(owner);
    return result_tensor(rc, tensor);
}

static PyObject *axes_tuple(const int64_t *values, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, (Py_ssize_t)i, value) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *tensor_wrap(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *owner;
    npyfs_array array;
    struct axes shape, strides;
    int writable;
    if (!PyArg_ParseTuple(args, "OO&sO&O&p", &owner, parse_address, &array.data, &array.dtype,
                          parse_axes, &shape, parse_axes, &strides, &writable))
        return NULL;
    array.rank = shape.count;
    array.shape = shape.values;
    array.strides = strides.count > 0 && strides.count == shape.count ? strides.values : NULL;

    npyfs_tensor *tensor;
    uint32_t flags = writable ? NPYFS_TENSOR_WRITABLE : 0;
    int rc = npyfs_tensor_wrap(&array, flags, release_object, owner, &tensor);
    return result_owned(rc, tensor, owner);
}

static PyObject *tensor_describe(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_tensor *tensor;
    if (!parse_tensor(handle, &tensor))
        return NULL;
    return Py_BuildValue("ssINKIK", npyfs_tensor_dtype(tensor), npyfs_tensor_descr(tensor),
                         npyfs_tensor_block_items(tensor),
                         axes_tuple(npyfs_tensor_shape(tensor), npyfs_tensor_rank(tensor)),
                         (unsigned long long)npyfs_tensor_bytes(tensor), npyfs_tensor_flags(tensor),
                         (unsigned long long)npyfs_tensor_version(tensor));
}

static PyObject *tensor_view(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_tensor *tensor;
    if (!parse_tensor(handle, &tensor))
        return NULL;
    npyfs_array array;
    int rc;
    WITHOUT_GIL(rc = npyfs_tensor_view(tensor, &array));
    if (rc < 0)
        return result_error(rc);
    return Py_BuildValue("NN", PyLong_FromVoidPtr(array.data),
                         axes_tuple(array.strides, array.strides ? array.rank : 0));
}

static PyObject *tensor_widen(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_tensor *tensor;
    void *values;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O&O&n", parse_tensor, &tensor, parse_address, &values, &count))
        return NULL;
    int rc;
    WITHOUT_GIL(rc = npyfs_tensor_widen(tensor, 0, values, (size_t)count));
    return result_none(rc);
}

static PyObject *tensor_select(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_tensor *tensor, *selected;
    const char *index;
    if (!PyArg_ParseTuple(args, "O&s", parse_tensor, &tensor, &index))
        return NULL;
    int rc = npyfs_tensor_select(tensor, index, &selected);
    if (rc == -ERANGE)
        return PyErr_Format(PyExc_IndexError, "%s", npyfs_last_error());
    return result_tensor(rc, selected);
}

static PyObject *memref_import(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *owner;
    void *descriptor;
    long long rank;
    const char *element;
    int writable;
    if (!PyArg_ParseTuple(args, "OO&Lsp", &owner, parse_address, &descriptor, &rank, &element,
                          &writable))
        return NULL;
    npyfs_memref_unranked memref = {.rank = rank, .descriptor = descriptor};
    npyfs_tensor *tensor;
    uint32_t flags = writable ? NPYFS_TENSOR_WRITABLE : 0;
    int rc = npyfs_memref_import_unranked(&memref, element, flags, release_object, owner, &tensor);
    return result_owned(rc, tensor, owner);
}

static PyObject *memref_export(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_tensor *tensor;
    const char *element;
    void *descriptor;
    if (!PyArg_ParseTuple(args, "O&zO&", parse_tensor, &tensor, &element, parse_address,
                          &descriptor))
        return NULL;
    int rc;
    WITHOUT_GIL(rc = npyfs_memref_export(tensor, npyfs_tensor_rank(tensor), element, descriptor));
    return result_none(rc);
}

static int import_managed(void *managed, bool versioned, npyfs_tensor **out_tensor)
{
    return versioned ? npyfs_dlpack_import_versioned(managed, out_tensor)
                     : npyfs_dlpack_import(managed, out_tensor);
}

/* A consumer renames the capsule to show that the deleter is now its own to call. */
static PyObject *dlpack_import(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bool versioned = PyCapsule_IsValid(capsule, DLPACK_VERSIONED);
    if (!versioned && !PyCapsule_IsValid(capsule, DLPACK_LEGACY))
        return PyErr_Format(PyExc_TypeError, "%R is no unused DLPack capsule", capsule);

    npyfs_tensor *tensor;
    void *managed = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    int rc = import_managed(managed, versioned, &tensor);
    if (rc == 0)
        PyCapsule_SetName(capsule, versioned ? "used_" DLPACK_VERSIONED : "used_" DLPACK_LEGACY);
    return result_tensor(rc, tensor);
}

/* The wrapper is opaque here, so the library is left to call its deleter. */
static void delete_managed(void *managed, bool versioned)
{
    npyfs_tensor *tensor;
    if (import_managed(managed, versioned, &tensor) == 0)
        npyfs_tensor_release(tensor);
}

static void destroy_dlpack(PyObject *capsule)
{
    bool versioned = PyCapsule_IsValid(capsule, DLPACK_VERSIONED);
    if (versioned || PyCapsule_IsValid(capsule, DLPACK_LEGACY))
        delete_managed(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)), versioned);
}

static PyObject *dlpack_export(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_tensor *tensor;
    int versioned;
    if (!PyArg_ParseTuple(args, "O&p", parse_tensor, &tensor, &versioned))
        return NULL;
    struct DLManagedTensorVersioned *current = NULL;
    struct DLManagedTensor *legacy = NULL;
    int rc;
    WITHOUT_GIL(rc = versioned ? npyfs_dlpack_export_versioned(tensor, &current)
                               : npyfs_dlpack_export(tensor, &legacy));
    if (rc < 0)
        return result_error(rc);

    void *managed = versioned ? (void *)current : (void *)legacy;
    const char *name = versioned ? DLPACK_VERSIONED : DLPACK_LEGACY;
    PyObject *capsule = PyCapsule_New(managed, name, destroy_dlpack);
    if (!capsule)
        delete_managed(managed, versioned);
    return capsule;
}

PyMethodDef tensor_functions[] = {
    {"tensor_wrap", tensor_wrap, METH_VARARGS, NULL},
    {"tensor_describe", tensor_describe, METH_O, NULL},
    {"tensor_view", tensor_view, METH_O, NULL},
    {"tensor_widen", tensor_widen, METH_VARARGS, NULL},
    {"tensor_select", tensor_select, METH_VARARGS, NULL},
    {"memref_import", memref_import, METH_VARARGS, NULL},
    {"memref_export", memref_export, METH_VARARGS, NULL},
    {"dlpack_import", dlpack_import, METH_O, NULL},
    {"dlpack_export", dlpack_export, METH_VARARGS, NULL},
    {0},
};
