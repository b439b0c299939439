/* Calling a slotted attrs class. Its twin is the __init__ that attrs has written. */

static PyObject *init_name;

/* Whether calling the class would still run no more than `build` says: tests patch classes. */
static inline int
is_current(PyTypeObject *class, PyObject *build)
{
    if (build == Py_None || class->tp_new != PyBaseObject_Type.tp_new || class->tp_finalize)
        return 0;
    PyObject *init = PyObject_GetAttr((PyObject *)class, init_name);
    Py_XDECREF(init);
    return init ? init == AT(build, BUILD_INIT) : -1;
}

/* Give the empty slots their defaults, and run the converters. Returns 0, and has run nothing,
 * if a required field is missing. */
static int
complete(PyObject *instance, PyObject *build)
{
    PyObject *slots = AT(build, BUILD_SLOTS);
    Py_ssize_t count = PyTuple_GET_SIZE(slots);
    int calls = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *slot = AT(slots, i), **value = slot_of(instance, AT(slot, SLOT_PLACE));
        if (*value == NULL) {
            if (AT(slot, SLOT_REQUIRED) == Py_True)
                return 0;
            if (AT(slot, SLOT_FACTORY) == Py_None)
                *value = Py_NewRef(AT(slot, SLOT_DEFAULT));
        }
        calls |= *value == NULL || AT(slot, SLOT_CONVERTER) != Py_None;
    }
    for (Py_ssize_t i = 0; calls && i < count; i++) {
        PyObject *slot = AT(slots, i), **value = slot_of(instance, AT(slot, SLOT_PLACE));
        if (*value == NULL)
            *value = PyObject_CallNoArgs(AT(slot, SLOT_FACTORY));
        if (*value && AT(slot, SLOT_CONVERTER) != Py_None)
            Py_SETREF(*value, PyObject_CallOneArg(AT(slot, SLOT_CONVERTER), *value));
        if (*value == NULL)
            return -1;
    }
    return 1;
}

/* Store a call's arguments. Returns 0 if they do not fit the signature. */
static inline int
take_arguments(PyObject *instance, PyObject *build, PyObject *const *args, Py_ssize_t count,
               PyObject *names)
{
    PyObject *positional = AT(build, BUILD_POSITIONAL);
    if (count > PyTuple_GET_SIZE(positional))
        return 0;
    for (Py_ssize_t i = 0; i < count; i++)
        *slot_of(instance, AT(positional, i)) = Py_NewRef(args[i]);
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *place = PyDict_GetItemWithError(AT(build, BUILD_KEYWORDS), AT(names, i));
        if (place == NULL || *slot_of(instance, place))
            return PyErr_Occurred() ? -1 : 0;
        *slot_of(instance, place) = Py_NewRef(args[count + i]);
    }
    return complete(instance, build);
}

static PyObject *
call_as_usual(PyObject *class, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *tuple = PyTuple_New(count), *keywords = tuple ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; keywords && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(args[i]));
    for (Py_ssize_t i = 0; keywords && names && i < PyTuple_GET_SIZE(names); i++)
        if (PyDict_SetItem(keywords, AT(names, i), args[count + i]) < 0)
            Py_CLEAR(keywords);
    PyObject *instance = keywords ? Py_TYPE(class)->tp_call(class, tuple, keywords) : NULL;
    Py_XDECREF(tuple);
    Py_XDECREF(keywords);
    return instance;
}

static PyObject *
construct(PyObject *class, PyObject *const *args, size_t flagged_count, PyObject *names)
{
    PyTypeObject *type = (PyTypeObject *)class;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PyObject *build = table_of(builds, class);
    int status = build ? is_current(type, build) : -1;
    if (status > 0) {
        PyObject *instance = type->tp_alloc(type, 0);
        status = instance ? take_arguments(instance, build, args, count, names) : -1;
        if (status > 0)
            return instance;
        Py_XDECREF(instance);
    }
    return status < 0 ? NULL : call_as_usual(class, args, count, names);
}

/* quick(cls): have calls of this class, though not of its subclasses, come to construct. */
static PyObject *
quick(PyObject *Py_UNUSED(module), PyObject *class)
{
    if (builds && PyType_CheckExact(class)) /* Another metaclass may have a __call__. */
        ((PyTypeObject *)class)->tp_vectorcall = construct;
    Py_RETURN_NONE;
}
