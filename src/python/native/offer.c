/* A job's side of offers. The job's capsule ends it; an answer's capsule leaves it unsent. */
#include "native.h"

#include "base/clock.h"
#include "base/util.h"
#include "offer/offers.h"
#include "provider/waiter.h"

#include <jansson.h>

#define JOB "npyfs.job"
#define ANSWER "npyfs.answer"
#define ENDED "npyfs.answer.ended"

static bool check_signals(void *context)
{
    (void)context;
    PyGILState_STATE state = PyGILState_Ensure();
    bool raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

const struct waiter python_waiter = {.interrupted = check_signals};

/* An exception stays set, and is what the call that made the request then raises. */
static int answer_now(void *callback, uint64_t request)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(callback, "K", (unsigned long long)request);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? 0 : error_set(EINTR, "an exception ended the answer");
}

static int parse_job(PyObject *object, void *out_job)
{
    return (*(struct job **)out_job = PyCapsule_GetPointer(object, JOB)) != NULL;
}

static void destroy_job(PyObject *handle)
{
    struct job *job = PyCapsule_GetPointer(handle, JOB);
    WITHOUT_GIL(job_end(job); job_release(job));
}

static PyObject *start_job(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_provider *provider;
    PyObject *callback;
    if (!PyArg_ParseTuple(args, "O&O", parse_provider, &provider, &callback))
        return NULL;
    const struct job_hooks hooks = {answer_now, release_object, callback};
    struct job *job;
    int rc;
    WITHOUT_GIL(rc = offers_start_job(provider, &hooks, &job));
    if (rc < 0)
        return result_error(rc);
    Py_INCREF(callback);
    PyObject *handle = PyCapsule_New(job, JOB, destroy_job);
    if (!handle)
        job_release(job);
    return handle;
}

static PyObject *end_job(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct job *job;
    if (!parse_job(handle, &job))
        return NULL;
    WITHOUT_GIL(job_end(job));
    return result_none(0);
}

static PyObject *step(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct job *job;
    return parse_job(handle, &job) ? PyBool_FromLong(job_step(job)) : NULL;
}

static PyObject *is_wanted(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct job *job;
    return parse_job(handle, &job) ? PyBool_FromLong(job_is_wanted(job)) : NULL;
}

static PyObject *sleep_until_wanted(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct job *job;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&i", parse_job, &job, &timeout_ms))
        return NULL;
    WITHOUT_GIL(job_sleep(job, timeout_ms * NS_PER_MS));
    return result_none(0);
}

/* Each of these adds one tuple to a manifest, and returns false with an exception set. */
typedef bool add_fn(struct manifest *manifest, PyObject *row);

static bool add_outline(struct manifest *manifest, PyObject *row)
{
    const char *name, *spelling;
    unsigned flags;
    struct axes shape;
    if (!PyArg_ParseTuple(row, "yIsO&", &name, &flags, &spelling, parse_axes, &shape))
        return false;
    const struct dtype *dtype;
    int rc = dtype_parse(spelling, &dtype);
    if (rc == 0) {
        struct layout layout;
        rc = layout_init(&layout, dtype, shape.count, shape.values, false);
        rc = rc < 0 ? rc : manifest_add_outline(manifest, name, flags, &layout);
        dtype_release(dtype);
    }
    if (rc < 0)
        result_error(error_prefix(rc, "the offer %s", name));
    return rc == 0;
}

static bool add_value(struct manifest *manifest, PyObject *row)
{
    const char *name;
    unsigned flags;
    npyfs_tensor *tensor;
    if (!PyArg_ParseTuple(row, "yIO&", &name, &flags, parse_tensor, &tensor))
        return false;
    int rc = manifest_add(manifest, name, flags | ITEM_FILLED, tensor);
    if (rc < 0)
        result_error(rc);
    return rc == 0;
}

/* NULL with an exception set. */
static struct manifest *manifest_of(PyObject *rows, add_fn *add)
{
    struct manifest *manifest;
    if (manifest_new(&manifest) < 0) {
        PyErr_NoMemory();
        return NULL;
    }
    for (Py_ssize_t i = 0; i < PyList_Size(rows); i++) {
        if (!add(manifest, PyList_GetItem(rows, i))) {
            manifest_release(manifest);
            return NULL;
        }
    }
    return manifest;
}

static PyObject *list_offers(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct job *job;
    PyObject *rows;
    if (!PyArg_ParseTuple(args, "O&O!", parse_job, &job, &PyList_Type, &rows))
        return NULL;
    struct manifest *list = manifest_of(rows, add_outline);
    if (!list)
        return NULL;
    int rc;
    WITHOUT_GIL(rc = job_list(job, list));
    manifest_release(list);
    return result_none(rc);
}

/* Takes `item`, which is NULL after a failure. An exception is set if this gives an error. */
static int append(PyObject *list, PyObject *item)
{
    int rc = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return rc < 0 ? -ENOMEM : 0;
}

static PyObject *result_list(int rc, PyObject *list)
{
    if (rc == 0)
        return list;
    Py_XDECREF(list);
    return result_error(rc);
}

static PyObject *find_requests(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct job *job;
    PyObject *list = parse_job(handle, &job) ? PyList_New(0) : NULL;
    if (!list)
        return NULL;
    struct numbers requests;
    int rc;
    WITHOUT_GIL(rc = job_find_requests(job, &requests));
    for (size_t i = 0; rc == 0 && i < requests.count; i++)
        rc = append(list, PyLong_FromUnsignedLongLong(requests.values[i]));
    free(requests.values);
    return result_list(rc, list);
}

static int append_save(void *list, const char *name, npyfs_tensor *tensor)
{
    PyObject *value = tensor ? result_tensor(0, npyfs_tensor_retain(tensor)) : Py_NewRef(Py_None);
    return append(list, value ? Py_BuildValue("yN", name, value) : NULL);
}

/* It adds to the caller's list, so that the saves before a failure are not lost. */
static PyObject *take_saves(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct job *job;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O&O!", parse_job, &job, &PyList_Type, &list))
        return NULL;
    return result_none(job_take_saves(job, append_save, list));
}

static int parse_answer(PyObject *object, void *out_answer)
{
    return (*(struct answer **)out_answer = PyCapsule_GetPointer(object, ANSWER)) != NULL;
}

static void destroy_answer(PyObject *handle)
{
    if (PyCapsule_IsValid(handle, ANSWER))
        answer_end(PyCapsule_GetPointer(handle, ANSWER), false);
}

static PyObject *begin_answer(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct job *job;
    unsigned long long request;
    if (!PyArg_ParseTuple(args, "O&K", parse_job, &job, &request))
        return NULL;
    struct answer *answer;
    int rc = answer_begin(job, request, &answer);
    if (!answer)
        return result_none(rc);
    PyObject *handle = PyCapsule_New(answer, ANSWER, destroy_answer);
    if (!handle)
        answer_end(answer, false);
    return handle;
}

static PyObject *next_name(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct answer *answer;
    if (!parse_answer(handle, &answer))
        return NULL;
    const char *name = answer_next(answer);
    return name ? PyBytes_FromString(name) : result_none(0);
}

static PyObject *give(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct answer *answer;
    npyfs_tensor *tensor;
    if (!PyArg_ParseTuple(args, "O&O&", parse_answer, &answer, parse_tensor, &tensor))
        return NULL;
    /* Beside a busy thread, winning the GIL back takes longer than copying a small tensor. */
    if (npyfs_tensor_bytes(tensor) < MIB)
        answer_give(answer, tensor);
    else
        WITHOUT_GIL(answer_give(answer, tensor));
    return result_none(0);
}

static PyObject *refuse(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct answer *answer;
    int error;
    const char *reason;
    if (!PyArg_ParseTuple(args, "O&iy", parse_answer, &answer, &error, &reason))
        return NULL;
    answer_refuse(answer, error, reason);
    return result_none(0);
}

static PyObject *end_answer(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    struct answer *answer;
    int send;
    if (!PyArg_ParseTuple(args, "Op", &handle, &send) || !parse_answer(handle, &answer))
        return NULL;
    PyCapsule_SetName(handle, ENDED);
    WITHOUT_GIL(answer_end(answer, send));
    return result_none(0);
}

/* With a name the changes go into a new snapshot, and else into the arena. */
static PyObject *keep(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_provider *provider;
    const char *snapshot = NULL, *metadata;
    PyObject *rows;
    Py_ssize_t removed_size;
    struct keeping keeping = {0};
    if (!PyArg_ParseTuple(args, "O&O!y#z|y", parse_provider, &provider, &PyList_Type, &rows,
                          &keeping.removed, &removed_size, &metadata, &snapshot))
        return NULL;
    keeping.removed_size = (size_t)removed_size;
    if (metadata && !(keeping.metadata = json_loads(metadata, JSON_ALLOW_NUL, NULL)))
        return PyErr_Format(PyExc_ValueError, "the metadata cannot be stored: %s", metadata);

    struct manifest *values = manifest_of(rows, add_value);
    keeping.values = values;
    uint64_t version = 0;
    int rc = values ? 0 : -EINVAL;
    if (values)
        WITHOUT_GIL(rc = snapshot ? offers_snapshot(provider, snapshot, &keeping)
                                  : offers_store(provider, &keeping, &version));
    manifest_release(values);
    json_decref(keeping.metadata);
    return result_number(rc, version);
}

PyMethodDef offer_functions[] = {
    {"job_start", start_job, METH_VARARGS, NULL},
    {"job_end", end_job, METH_O, NULL},
    {"job_step", step, METH_O, NULL},
    {"job_is_wanted", is_wanted, METH_O, NULL},
    {"job_sleep", sleep_until_wanted, METH_VARARGS, NULL},
    {"job_list", list_offers, METH_VARARGS, NULL},
    {"job_find_requests", find_requests, METH_O, NULL},
    {"job_take_saves", take_saves, METH_VARARGS, NULL},
    {"answer_begin", begin_answer, METH_VARARGS, NULL},
    {"answer_next", next_name, METH_O, NULL},
    {"answer_give", give, METH_VARARGS, NULL},
    {"answer_refuse", refuse, METH_VARARGS, NULL},
    {"answer_end", end_answer, METH_VARARGS, NULL},
    {"offers_keep", keep, METH_VARARGS, NULL},
    {0},
};
