/* The module itself, and the conversions that its functions share. */
#include "native.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

PyObject *result_error(int rc)
{
    if (PyErr_Occurred())
        return NULL; /* The library called back into Python, which raised. */
    const char *said = npyfs_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(said, (Py_ssize_t)strlen(said), "backslashreplace");
    if (!message)
        return NULL;

    if (rc == -EINVAL || rc == -ENOMEM) {
        PyErr_SetObject(rc == -EINVAL ? PyExc_ValueError : PyExc_MemoryError, message);
    } else {
        /* OSError picks the subclass that goes with the number. */
        PyObject *error = PyObject_CallFunction(PyExc_OSError, "iO", -rc, message);
        if (error)
            PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
    }
    Py_DECREF(message);
    return NULL;
}

PyObject *result_none(int rc)
{
    return rc < 0 ? result_error(rc) : Py_NewRef(Py_None);
}

PyObject *result_number(int rc, uint64_t number)
{
    return rc < 0 ? result_error(rc) : PyLong_FromUnsignedLongLong(number);
}

void release_object(void *object)
{
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(state);
}

int parse_address(PyObject *object, void *out_address)
{
    *(void **)out_address = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

int parse_axes(PyObject *object, void *out_axes)
{
    struct axes *axes = out_axes;
    Py_ssize_t count = PyTuple_Size(object);
    if (count > NPYFS_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "the rank is %zd; the limit is %d", count, NPYFS_MAX_RANK);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        axes->values[i] = PyLong_AsLongLong(PyTuple_GetItem(object, i));
    axes->count = (size_t)count;
    return !PyErr_Occurred();
}

int strings_add(void *context, const char *string)
{
    struct strings *strings = context;
    if (!strings->stream)
        strings->stream = open_memstream(&strings->data, &strings->size);
    if (!strings->stream || fwrite(string, strlen(string) + 1, 1, strings->stream) != 1)
        strings->failed = true;
    return strings->failed;
}

PyObject *result_strings(int rc, struct strings *strings)
{
    if (strings->stream && (fclose(strings->stream) != 0 || !strings->data))
        strings->failed = true;
    struct strings taken = *strings;
    *strings = (struct strings){0};

    PyObject *result;
    if (taken.failed)
        result = PyErr_NoMemory();
    else if (rc < 0)
        result = result_error(rc);
    else
        result = PyBytes_FromStringAndSize(taken.data, (Py_ssize_t)taken.size);
    free(taken.data);
    return result;
}

/* The library may warn while it holds a lock, which is no place to wait for the GIL. */
static _Thread_local struct strings warnings;

static void keep_warning(void *context, const char *message)
{
    (void)context;
    strings_add(&warnings, message);
}

npyfs_options default_options(void)
{
    return (npyfs_options){.struct_size = sizeof(npyfs_options), .warn = keep_warning};
}

static PyObject *take_warnings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return result_strings(0, &warnings);
}

static bool add_constants(PyObject *module)
{
#define CONSTANT(name)                                                                             \
    {                                                                                              \
#name, NPYFS_##name                                                                        \
    }
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        CONSTANT(TENSOR_WRITABLE),  CONSTANT(TENSOR_SHARED), CONSTANT(TENSOR_WIDENS),
        CONSTANT(TENSOR_FORTRAN),   CONSTANT(OPEN_CREATE),   CONSTANT(OPEN_READ_ONLY),
        CONSTANT(OPEN_NO_SYNC),     CONSTANT(EVENT_SUSPEND), CONSTANT(EVENT_RESUME),
        CONSTANT(EVENT_LOW_MEMORY), CONSTANT(MAX_RANK),      CONSTANT(OPEN_DEQUANTIZE),
    };
    for (size_t i = 0; i < sizeof constants / sizeof constants[0]; i++) {
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    }
    return PyModule_AddStringConstant(module, "VERSION", npyfs_version()) == 0;
}

static PyMethodDef functions[] = {
    {"take_warnings", take_warnings, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "npyfs._native",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && add_constants(module) && PyModule_AddFunctions(module, tensor_functions) == 0 &&
        PyModule_AddFunctions(module, stats_functions) == 0 &&
        PyModule_AddFunctions(module, provider_functions) == 0 &&
        PyModule_AddFunctions(module, arena_functions) == 0 &&
        PyModule_AddFunctions(module, offer_functions) == 0 &&
        PyModule_AddFunctions(module, transaction_functions) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
