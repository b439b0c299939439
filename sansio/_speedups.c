/* The library's hot paths again, in C. Each file of _c/ does one job, and names its Python twin.
 *
 * A twin is the Python code that does the same job. The C handles only usual, valid input, and
 * passes anything else to the twin. So each error and its message exist once, and the library is
 * complete without this module.
 *
 * The files are compiled as one unit, so that all is static and can be inlined. Unless it says
 * otherwise, a function that returns an int returns -1 with an exception set.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "_c/common.c"
#include "_c/blocks.c"
#include "_c/buffer.c"
#include "_c/text.c"

#include "_c/decoder.c"
#include "_c/sse.c"
#include "_c/ndjson.c"
#include "_c/content_length.c"
#include "_c/chunks.c"

#include "_c/tables.c"
#include "_c/build.c"
#include "_c/read.c"
#include "_c/unstructure.c"

#include "_c/loads.c"
#include "_c/dumps.c"
#include "_c/envelope.c"

#define FUNCTION(name, flags) {#name, (PyCFunction)(void (*)(void))name, flags, NULL}

static PyMethodDef functions[] = {
    FUNCTION(adopt_event, METH_O),
    FUNCTION(whole_chunks, METH_VARARGS),
    FUNCTION(use_tables, METH_VARARGS),
    FUNCTION(quick, METH_O),
    FUNCTION(read_json, METH_FASTCALL),
    FUNCTION(unstructure, METH_O),
    FUNCTION(finite_float, METH_O),
    FUNCTION(make_loads, METH_VARARGS),
    FUNCTION(make_dumps, METH_VARARGS),
    FUNCTION(use_json, METH_VARARGS),
    FUNCTION(read_usual, METH_FASTCALL),
    FUNCTION(write_usual, METH_FASTCALL),
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "sansio._speedups", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC
PyInit__speedups(void)
{
    message = PyUnicode_InternFromString("message");
    init_name = PyUnicode_InternFromString("__init__");
    PyObject *module = message && init_name ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddType(module, &SSEDecoder) < 0 ||
                   PyModule_AddType(module, &NDJSONDecoder) < 0 ||
                   PyModule_AddType(module, &ContentLengthDecoder) < 0))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
