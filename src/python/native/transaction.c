/*
 * Transactions. One serves a thread at a time and is freed by its commit, so each call takes it
 * out of its handle, under the GIL, and only those after which it lives on put it back.
 */
#include "native.h"

#define HANDLE "npyfs.transaction"
#define TAKEN "npyfs.transaction.taken"

static npyfs_txn *take(PyObject *handle)
{
    if (!PyCapsule_IsValid(handle, HANDLE)) {
        PyErr_SetString(PyExc_ValueError, "the transaction has ended, or another thread is in it");
        return NULL;
    }
    PyCapsule_SetName(handle, TAKEN);
    return PyCapsule_GetPointer(handle, TAKEN);
}

static void put_back(PyObject *handle)
{
    PyCapsule_SetName(handle, HANDLE);
}

static void abort_if_open(PyObject *handle)
{
    if (!PyCapsule_IsValid(handle, HANDLE))
        return;
    npyfs_txn *txn = take(handle);
    WITHOUT_GIL(npyfs_txn_abort(txn));
}

static PyObject *txn_begin(PyObject *Py_UNUSED(module), PyObject *provider_handle)
{
    npyfs_provider *provider;
    if (!parse_provider(provider_handle, &provider))
        return NULL;
    npyfs_txn *txn;
    int rc = npyfs_txn_begin(provider, &txn);
    if (rc < 0)
        return result_error(rc);
    PyObject *handle = PyCapsule_New(txn, HANDLE, abort_if_open);
    if (!handle)
        npyfs_txn_abort(txn);
    return handle;
}

static int put_copy(npyfs_txn *txn, const char *name, npyfs_tensor *tensor)
{
    npyfs_array array;
    int rc = npyfs_tensor_view(tensor, &array);
    return rc < 0 ? rc : npyfs_txn_put(txn, name, &array);
}

static PyObject *txn_put(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    const char *name;
    npyfs_tensor *tensor;
    int copy;
    if (!PyArg_ParseTuple(args, "OyO&p", &handle, &name, parse_tensor, &tensor, &copy))
        return NULL;
    npyfs_txn *txn = take(handle);
    if (!txn)
        return NULL;
    int rc;
    /* Beside a busy thread, winning the GIL back would cost a batch milliseconds per tensor. */
    if (copy)
        WITHOUT_GIL(rc = put_copy(txn, name, tensor));
    else
        rc = npyfs_txn_put_tensor(txn, name, tensor);
    put_back(handle);
    return result_none(rc);
}

static PyObject *txn_draft(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    const char *name, *dtype;
    struct axes shape;
    if (!PyArg_ParseTuple(args, "OysO&", &handle, &name, &dtype, parse_axes, &shape))
        return NULL;
    npyfs_txn *txn = take(handle);
    if (!txn)
        return NULL;
    npyfs_tensor *tensor;
    int rc;
    WITHOUT_GIL(rc = npyfs_txn_draft_tensor(txn, name, dtype, shape.count, shape.values, &tensor));
    put_back(handle);
    return result_tensor(rc, tensor);
}

static PyObject *call_with_string(int (*function)(npyfs_txn *, const char *), PyObject *args)
{
    PyObject *handle;
    const char *string;
    if (!PyArg_ParseTuple(args, "Oy", &handle, &string))
        return NULL;
    npyfs_txn *txn = take(handle);
    if (!txn)
        return NULL;
    int rc = function(txn, string);
    put_back(handle);
    return result_none(rc);
}

static PyObject *txn_remove(PyObject *Py_UNUSED(module), PyObject *args)
{
    return call_with_string(npyfs_txn_remove, args);
}

static PyObject *txn_set_metadata(PyObject *Py_UNUSED(module), PyObject *args)
{
    return call_with_string(npyfs_txn_set_metadata, args);
}

static PyObject *txn_remove_metadata(PyObject *Py_UNUSED(module), PyObject *args)
{
    return call_with_string(npyfs_txn_remove_metadata, args);
}

static PyObject *txn_commit(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_txn *txn = take(handle);
    if (!txn)
        return NULL;
    uint64_t version = 0;
    int rc;
    WITHOUT_GIL(rc = npyfs_txn_commit(txn, &version));
    return result_number(rc, version);
}

static PyObject *txn_abort(PyObject *Py_UNUSED(module), PyObject *handle)
{
    abort_if_open(handle);
    return result_none(0);
}

PyMethodDef transaction_functions[] = {
    {"txn_begin", txn_begin, METH_O, NULL},
    {"txn_put", txn_put, METH_VARARGS, NULL},
    {"txn_draft", txn_draft, METH_VARARGS, NULL},
    {"txn_remove", txn_remove, METH_VARARGS, NULL},
    {"txn_set_metadata", txn_set_metadata, METH_VARARGS, NULL},
    {"txn_remove_metadata", txn_remove_metadata, METH_VARARGS, NULL},
    {"txn_commit", txn_commit, METH_O, NULL},
    {"txn_abort", txn_abort, METH_O, NULL},
    {0},
};
