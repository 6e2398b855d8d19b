// A Python extension whose functions let go of the interpreter's lock.
#include <Python.h>

#include "planted.h"

static long calls;

static PyObject *work(PyObject *module, PyObject *role) {
    long chosen = PyLong_AsLong(role);
    // The interpreter's lock guards this, so it counts although it is in another module.
    calls++;
    Py_BEGIN_ALLOW_THREADS;
    chosen == 1 ? planted_store() : chosen == 2 ? (void)planted_load() : (void)usleep(100);
    Py_END_ALLOW_THREADS;
    return PyLong_FromLong(calls);
}

static PyMethodDef functions[] = {{"work", work, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "in_python", NULL, -1, functions};

PyMODINIT_FUNC PyInit_in_python(void) { return PyModule_Create(&definition); }
