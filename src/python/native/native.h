/*
 * npyfs._native: libnpyfs's functions, one for one, with capsules as handles. A call's arguments
 * keep its handles alive, so no thread can close one under another. Addresses are plain integers,
 * which only the package's own Python code supplies.
 */
#ifndef PYTHON_NATIVE_H
#define PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "provider/waiter.h"

#include <npyfs.h>

#include <stdbool.h>
#include <stdio.h>

/* While a call waits for a job this runs signal handlers, and an exception ends the wait. */
extern const struct waiter python_waiter;

#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *thread_ = PyEval_SaveThread();                                              \
        const struct waiter *waiter_ = waiter_set(&python_waiter);                                 \
        statement;                                                                                 \
        waiter_set(waiter_);                                                                       \
        PyEval_RestoreThread(thread_);                                                             \
    } while (0)

/* Each gives the exception for a negative `rc`, or else its value, which it takes over. */
PyObject *result_error(int rc);
PyObject *result_none(int rc);
PyObject *result_number(int rc, uint64_t number);
PyObject *result_tensor(int rc, npyfs_tensor *tensor);
PyObject *result_provider(int rc, npyfs_provider *provider);

/* Drops a reference from any thread, with or without the GIL, even after the interpreter ended. */
void release_object(void *object);

struct axes {
    size_t count;
    int64_t values[NPYFS_MAX_RANK];
};

/* Converters for PyArg_ParseTuple's "O&". */
int parse_tensor(PyObject *object, void *out_tensor);
int parse_provider(PyObject *object, void *out_provider);
int parse_address(PyObject *object, void *out_address);
int parse_axes(PyObject *object, void *out_axes);

/* Collects strings with no need of the GIL, each with its NUL. Starts as {0}. */
struct strings {
    FILE *stream;
    char *data;
    size_t size;
    bool failed;
};

/* An npyfs_visit_fn. */
int strings_add(void *strings, const char *string);

/* Gives them as one bytes object, and empties the collection. */
PyObject *result_strings(int rc, struct strings *strings);

/* Options whose warnings wait for the calling thread's take_warnings(). */
npyfs_options default_options(void);

extern PyMethodDef stats_functions[];
extern PyMethodDef tensor_functions[];
extern PyMethodDef provider_functions[];
extern PyMethodDef arena_functions[];
extern PyMethodDef offer_functions[];
extern PyMethodDef transaction_functions[];

#endif
