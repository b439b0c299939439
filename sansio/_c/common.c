/* Small tools, and what it takes to be safe without the GIL.
 *
 * Other threads, or Python code that we call, may change a list or dict while it is walked. So
 * each item is fetched afresh under the container's lock, and comes as a new reference.
 */

#ifndef Py_BEGIN_CRITICAL_SECTION /* Before 3.13 there is always a GIL. */
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* Deeper values are left to Python, so that the C stack cannot overflow at any max_depth. */
#define MOST_LEVELS 1024

#define IS(text, size, word) ((size) == sizeof(word) - 1 && !memcmp(text, word, sizeof(word) - 1))

static inline const char *
find(const char *at, const char *end, char byte)
{
    const char *found = memchr(at, byte, end - at);
    return found ? found : end;
}

/* An empty list with room for an item, which saves growing it for the first. */
static inline PyObject *
new_list(void)
{
    PyObject *list = PyList_New(1);
    if (list)
        Py_SET_SIZE(list, 0);
    return list;
}

/* Append a new reference to a list of our own, or pass on the failure that NULL stands for. */
static inline int
emit(PyObject *list, PyObject *item)
{
    Py_ssize_t size = PyList_GET_SIZE(list);
    if (item && size < ((PyListObject *)list)->allocated) {
        Py_SET_SIZE(list, size + 1);
        PyList_SET_ITEM(list, size, item);
        return 0;
    }
    int status = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return status;
}

/* The same for a dict. */
static inline int
put(PyObject *dict, PyObject *key, PyObject *value)
{
    int status = value ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(value);
    return status;
}

/* An item of a list or tuple, or NULL past its end. */
static inline PyObject *
item_at(PyObject *array, Py_ssize_t index)
{
    PyObject *item = NULL;
    Py_BEGIN_CRITICAL_SECTION(array);
    if (index < PySequence_Fast_GET_SIZE(array))
        item = Py_NewRef(PySequence_Fast_GET_ITEM(array, index));
    Py_END_CRITICAL_SECTION();
    return item;
}

/* PyDict_Next, with new references. */
static inline int
next_member(PyObject *dict, Py_ssize_t *position, PyObject **key, PyObject **value)
{
    int found;
    Py_BEGIN_CRITICAL_SECTION(dict);
    found = PyDict_Next(dict, position, key, value);
    if (found) {
        Py_INCREF(*key);
        Py_INCREF(*value);
    }
    Py_END_CRITICAL_SECTION();
    return found;
}

/* A member of a dict as a new reference, or NULL, with an exception only if the look-up failed. */
static inline PyObject *
member_at(PyObject *dict, PyObject *key)
{
    PyObject *value;
#if PY_VERSION_HEX >= 0x030D0000
    PyDict_GetItemRef(dict, key, &value);
#else
    value = Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
    return value;
}

/* Forget why C has failed, so that the twin can try. False for the likes of KeyboardInterrupt. */
static int
give_way(void)
{
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return 0;
    PyErr_Clear();
    return 1;
}

/* loads and dumps stand in front of Python functions of the form f(value, /, max_depth=...). */

typedef struct {
    PyObject *twin, *doc;
    Py_ssize_t max_depth; /* The default. */
    PyMethodDef method;
} Front;

static PyObject *
make_front(Front *front, PyObject *module, PyObject *args)
{
    PyObject *twin, *doc;
    if (!PyArg_ParseTuple(args, "OUn", &twin, &doc, &front->max_depth))
        return NULL;
    front->twin = Py_NewRef(twin); /* Both are kept for good: earlier functions may use them. */
    front->doc = Py_NewRef(doc);
    front->method.ml_doc = PyUnicode_AsUTF8(doc);
    PyObject *home = front->method.ml_doc ? PyUnicode_FromString("sansio") : NULL;
    PyObject *function = home ? PyCFunction_NewEx(&front->method, module, home) : NULL;
    Py_XDECREF(home);
    return function;
}

/* The max_depth of a call, or a negative number if the twin must judge the arguments. */
static inline Py_ssize_t
depth_argument(Front *front, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    if (names == NULL) {
        if (count != 2)
            return count == 1 ? front->max_depth : -1;
    }
    else if (count != 1 || PyTuple_GET_SIZE(names) != 1 ||
             PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, 0), "max_depth"))
        return -1;
    return PyLong_CheckExact(args[1]) ? PyLong_AsSsize_t(args[1]) : -1;
}
