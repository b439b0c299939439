/* Turning models into dicts, by their Writing. Its twin is pure_unstructure in _model.py. */

static PyObject *unstructure(PyObject *module, PyObject *value);

static inline int
is_scalar(PyObject *value)
{
    return PyUnicode_CheckExact(value) || PyLong_CheckExact(value) || value == Py_None ||
           PyBool_Check(value) || PyFloat_CheckExact(value);
}

/* Fetch what a field writes. Returns 0 if it is left out. It may still hold models. */
static inline int
output_of(PyObject *record, PyObject *output, PyObject **result)
{
    PyObject *value = field_of(record, AT(output, OUTPUT_PLACE)), *quiet = AT(output, OUTPUT_QUIET);
    if (value == NULL)
        return -1;
    int omitted = value == AT(output, OUTPUT_OMITTED) || value == AT(output, OUTPUT_ABSENT);
    if (!omitted && AT(output, OUTPUT_CONVERT) != Py_None)
        Py_SETREF(value, PyObject_CallOneArg(AT(output, OUTPUT_CONVERT), value));
    if (!omitted && value && quiet != AT(output, OUTPUT_ABSENT)) {
        Py_SETREF(value, unstructure(NULL, value));
        omitted = value ? PyObject_RichCompareBool(value, quiet, Py_EQ) : -1;
    }
    if (omitted || value == NULL) {
        Py_XDECREF(value);
        return omitted > 0 ? 0 : -1;
    }
    *result = value;
    return 1;
}

/* Fetch the unknown members that a record has kept. Returns 0 if it has none. */
static inline int
extra_of(PyObject *record, PyObject *writing, PyObject **extra)
{
    if (AT(writing, WRITING_EXTRA) == Py_None)
        return 0;
    *extra = field_of(record, AT(writing, WRITING_EXTRA));
    int status = *extra ? PyObject_IsTrue(*extra) : -1;
    if (status <= 0)
        Py_CLEAR(*extra);
    return status;
}

static PyObject *
unstructure_record(PyObject *record, PyObject *writing)
{
    PyObject *data = PyDict_Copy(AT(writing, WRITING_TAG)), *outputs = AT(writing, WRITING_OUTPUTS);
    PyObject *value;
    int status = data ? 0 : -1;
    for (Py_ssize_t i = 0; status >= 0 && i < PyTuple_GET_SIZE(outputs); i++) {
        PyObject *output = AT(outputs, i);
        if ((status = output_of(record, output, &value)) <= 0)
            continue;
        if (AT(output, OUTPUT_QUIET) == AT(output, OUTPUT_ABSENT)) /* Else output_of did it. */
            Py_SETREF(value, unstructure(NULL, value));
        status = put(data, AT(output, OUTPUT_KEY), value);
    }
    if (status >= 0 && (status = extra_of(record, writing, &value)) > 0) {
        status = PyDict_Merge(data, value, 0);
        Py_DECREF(value);
    }
    if (status < 0)
        Py_CLEAR(data);
    else if (AT(writing, WRITING_FINISH) != Py_None)
        Py_SETREF(data, PyObject_CallOneArg(AT(writing, WRITING_FINISH), data));
    return data;
}

static PyObject *
unstructure_nested(PyObject *value)
{
    PyObject *result, *key, *item;
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
        result = new_list();
        for (Py_ssize_t i = 0; result && (item = item_at(value, i)); i++) {
            if (emit(result, unstructure(NULL, item)) < 0)
                Py_CLEAR(result);
            Py_DECREF(item);
        }
        return result;
    }
    if (PyDict_CheckExact(value)) {
        result = PyDict_New();
        for (Py_ssize_t at = 0; result && next_member(value, &at, &key, &item);) {
            if (put(result, key, unstructure(NULL, item)) < 0)
                Py_CLEAR(result);
            Py_DECREF(key);
            Py_DECREF(item);
        }
        return result;
    }
    PyObject *writer = table_of(writers, Py_TYPE(value));
    if (writer == NULL)
        return NULL;
    return PyTuple_Check(writer) ? unstructure_record(value, writer)
                                 : PyObject_CallOneArg(writer, value);
}

static PyObject *
unstructure(PyObject *Py_UNUSED(module), PyObject *value)
{
    if (is_scalar(value))
        return Py_NewRef(value);
    if (Py_EnterRecursiveCall(" while writing a model"))
        return NULL;
    PyObject *result = unstructure_nested(value);
    Py_LeaveRecursiveCall();
    return result;
}
