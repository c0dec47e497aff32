/* Statistics and comparisons. */
#include "native.h"

#include "provider/provider.h"

#include <errno.h>
#include <npyfs/stats.h>
#include <stdlib.h>
#include <string.h>

static PyObject *tensor_summarize(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_tensor *tensor;
    if (!parse_tensor(handle, &tensor))
        return NULL;
    npyfs_summary summary = {.struct_size = sizeof summary};
    int rc;
    WITHOUT_GIL(rc = npyfs_tensor_summarize(tensor, &summary));
    if (rc < 0)
        return result_error(rc);
    return Py_BuildValue("ddddKK", summary.min, summary.max, summary.mean, summary.std,
                         (unsigned long long)summary.nan_count,
                         (unsigned long long)summary.inf_count);
}

/* Returns 1 with an exception set, which may be a KeyboardInterrupt. */
static int add_difference(void *list, const char *name, npyfs_tensor *a, npyfs_tensor *b,
                          const npyfs_difference *difference)
{
    npyfs_tensor *either = b ? b : a;
    const char *shape = (const char *)npyfs_tensor_shape(either);
    Py_ssize_t shape_size = (Py_ssize_t)(npyfs_tensor_rank(either) * sizeof(int64_t));

    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *item = Py_BuildValue("yiKdKy#dd", name, (int)difference->status,
                                   (unsigned long long)difference->mismatched, difference->max_abs,
                                   (unsigned long long)difference->worst_index, shape, shape_size,
                                   difference->rel_l2, difference->cosine);
    bool failed = !item || PyList_Append(list, item) < 0 || PyErr_CheckSignals() < 0;
    Py_XDECREF(item);
    PyGILState_Release(state);
    return failed;
}

static PyObject *provider_diff(PyObject *Py_UNUSED(module), PyObject *args)
{
    npyfs_provider *a, *b;
    double rtol, atol;
    if (!PyArg_ParseTuple(args, "O&O&dd", parse_provider, &a, parse_provider, &b, &rtol, &atol))
        return NULL;
    PyObject *list = PyList_New(0);
    if (!list)
        return NULL;
    int rc;
    WITHOUT_GIL(rc = npyfs_provider_diff(a, b, rtol, atol, add_difference, list));
    if (rc == 0)
        return list;
    Py_DECREF(list);
    return rc < 0 ? result_error(rc) : NULL;
}

/* A freeze that asks no job, so that offered tensors have a type and a shape but no values. */
static PyObject *provider_freeze_stored(PyObject *Py_UNUSED(module), PyObject *handle)
{
    npyfs_provider *provider, *frozen;
    if (!parse_provider(handle, &provider))
        return NULL;
    int rc;
    WITHOUT_GIL(rc = provider_freeze_part(provider, NULL, 0, &frozen));
    return result_provider(rc, frozen);
}

/* A provider of tensors that Python has in hand. Names are sorted apart, to be found by bisection.
 */
struct in_hand {
    size_t count;
    struct named_tensor {
        char *name;
        npyfs_tensor *tensor;
    } * in_order, *by_name;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct named_tensor *)a)->name, ((const struct named_tensor *)b)->name);
}

static int list_in_hand(void *self, npyfs_visit_fn *visit, void *context)
{
    const struct in_hand *hand = self;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < hand->count; i++)
        rc = visit(context, hand->in_order[i].name);
    return rc;
}

static int load_in_hand(void *self, const char *name, npyfs_tensor **out_tensor)
{
    const struct in_hand *hand = self;
    struct named_tensor key = {.name = (char *)name};
    const struct named_tensor *found =
        bsearch(&key, hand->by_name, hand->count, sizeof key, compare_names);
    *out_tensor = found ? npyfs_tensor_retain(found->tensor) : NULL;
    return found ? 0 : -ENOENT;
}

static void destroy_in_hand(void *self)
{
    struct in_hand *hand = self;
    for (size_t i = 0; i < hand->count; i++) {
        free(hand->in_order[i].name);
        npyfs_tensor_release(hand->in_order[i].tensor);
    }
    free(hand->in_order);
    free(hand->by_name);
    free(hand);
}

static bool take_in_hand(struct in_hand *hand, PyObject *items, size_t count)
{
    hand->in_order = calloc(count + 1, sizeof *hand->in_order);
    hand->by_name = calloc(count + 1, sizeof *hand->by_name);
    if (!hand->in_order || !hand->by_name)
        return PyErr_NoMemory();
    for (; hand->count < count; hand->count++) {
        const char *name;
        npyfs_tensor *tensor;
        if (!PyArg_ParseTuple(PyTuple_GetItem(items, (Py_ssize_t)hand->count), "yO&", &name,
                              parse_tensor, &tensor))
            return false;
        char *copy = strdup(name);
        if (!copy)
            return PyErr_NoMemory();
        hand->in_order[hand->count] = (struct named_tensor){copy, npyfs_tensor_retain(tensor)};
    }
    memcpy(hand->by_name, hand->in_order, count * sizeof *hand->by_name);
    qsort(hand->by_name, count, sizeof *hand->by_name, compare_names);
    return true;
}

static PyObject *provider_of_tensors(PyObject *Py_UNUSED(module), PyObject *items)
{
    static const npyfs_provider_ops ops = {
        .struct_size = sizeof ops,
        .list = list_in_hand,
        .load = load_in_hand,
        .destroy = destroy_in_hand,
    };
    Py_ssize_t count = PyTuple_Size(items);
    if (count < 0)
        return NULL;
    struct in_hand *hand = calloc(1, sizeof *hand);
    if (!hand)
        return PyErr_NoMemory();
    if (!take_in_hand(hand, items, (size_t)count)) {
        destroy_in_hand(hand);
        return NULL;
    }
    npyfs_provider *provider;
    int rc = npyfs_provider_new(&ops, hand, &provider);
    if (rc < 0)
        destroy_in_hand(hand);
    return result_provider(rc, provider);
}

PyMethodDef stats_functions[] = {
    {"tensor_summarize", tensor_summarize, METH_O, NULL},
    {"provider_diff", provider_diff, METH_VARARGS, NULL},
    {"provider_freeze_stored", provider_freeze_stored, METH_O, NULL},
    {"provider_of_tensors", provider_of_tensors, METH_O, NULL},
    {0},
};
