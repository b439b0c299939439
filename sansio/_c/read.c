/* Reading parsed JSON as a type, by its Shape. Its twin is jsonrpc/_structure.py.
 *
 * Here NULL with no exception means that the twin would raise ValidationError: the data does not
 * fit, so a union tries its next member. An exception means that only the twin can tell.
 */

static PyObject *read_shaped(PyObject *shape, PyObject *data, int room);

static inline long
json_type(PyObject *data) /* Its bit in SHAPE_PLAIN. */
{
    PyTypeObject *type = Py_TYPE(data);
    return type == &PyUnicode_Type ? 1
           : type == &PyDict_Type  ? 2
           : type == &PyLong_Type  ? 4
           : type == &PyBool_Type  ? 8
           : data == Py_None       ? 16
           : type == &PyFloat_Type ? 32
           : type == &PyList_Type || type == &PyTuple_Type ? 64
                                                           : 128;
}

static PyObject *
unsure(void)
{
    PyErr_SetNone(PyExc_NotImplementedError);
    return NULL;
}

static inline PyObject *
read_value(PyObject *shape, PyObject *data, int room)
{
    long type = json_type(data);
    if (PyLong_AsLong(AT(shape, SHAPE_PLAIN)) & type)
        return Py_NewRef(data);
    return type == 128 || room == 0 ? unsure() : read_shaped(shape, data, room);
}

static PyObject *
read_array(PyObject *shape, PyObject *data, int room)
{
    if (!PyList_CheckExact(data) && !PyTuple_CheckExact(data))
        return NULL;
    PyObject *items = new_list(), *item;
    for (Py_ssize_t i = 0; items && (item = item_at(data, i)); i++) {
        PyObject *value = read_value(AT(shape, SHAPE_OF), item, room);
        Py_DECREF(item);
        if (value == NULL && AT(shape, SHAPE_MORE) == Py_True && !PyErr_Occurred())
            continue; /* skip_invalid_items */
        if (emit(items, value) < 0)
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *
read_object(PyObject *shape, PyObject *data, int room)
{
    PyObject *members = PyDict_CheckExact(data) ? PyDict_New() : NULL, *key, *value;
    for (Py_ssize_t at = 0; members && next_member(data, &at, &key, &value);) {
        if (put(members, key, read_value(AT(shape, SHAPE_OF), value, room)) < 0)
            Py_CLEAR(members);
        Py_DECREF(key);
        Py_DECREF(value);
    }
    return members;
}

/* A record is read into `draft`: the instance itself, or a dict of arguments for its class. */
static inline int
set_field(PyObject *draft, PyObject *member, PyObject *value)
{
    if (PyDict_CheckExact(draft))
        return put(draft, AT(member, MEMBER_ARGUMENT), value);
    Py_XSETREF(*slot_of(draft, AT(member, MEMBER_PLACE)), value);
    return 0;
}

/* Returns -1 if the member does not fit, too. */
static inline int
read_member(PyObject *reading, PyObject *draft, PyObject **extra, PyObject *key, PyObject *value,
            int room)
{
    PyObject *member = PyDict_GetItemWithError(AT(reading, READING_MEMBERS), key);
    if (member) {
        if (value == Py_None && AT(member, MEMBER_NULL_IS_DEFAULT) == Py_True)
            return 0;
        value = read_value(AT(member, MEMBER_SHAPE), value, room);
        if (value)
            return set_field(draft, member, value);
        return AT(member, MEMBER_FORGIVING) == Py_True && !PyErr_Occurred() ? 0 : -1;
    }
    if (PyErr_Occurred())
        return -1;
    PyObject *tag_key = AT(reading, READING_TAG_KEY);
    int is_tag = tag_key == Py_None ? 0 : PyObject_RichCompareBool(key, tag_key, Py_EQ);
    if (is_tag)
        return is_tag > 0 && PyObject_RichCompareBool(value, AT(reading, READING_TAG), Py_EQ) > 0
                   ? 0 : -1;
    if (AT(reading, READING_EXTRA) == Py_None || (!*extra && !(*extra = PyDict_New())))
        return -1;
    return PyDict_SetItem(*extra, key, value);
}

/* `data`, or what the class's own function makes of it if it has a member that is not plain. */
static PyObject *
reshaped(PyObject *reading, PyObject *data)
{
    PyObject *reshape = AT(reading, READING_RESHAPE), *key, *value;
    if (reshape == Py_None)
        return Py_NewRef(data);
    int plain = 1;
    for (Py_ssize_t at = 0; plain > 0 && next_member(data, &at, &key, &value);) {
        plain = PySet_Contains(AT(reading, READING_PLAIN), key);
        Py_DECREF(key);
        Py_DECREF(value);
    }
    if (plain)
        return plain < 0 ? NULL : Py_NewRef(data);
    data = PyObject_CallOneArg(reshape, data);
    if (data && !PyDict_CheckExact(data))
        Py_SETREF(data, unsure());
    return data;
}

static PyObject *
finish_record(PyObject *reading, PyObject *draft)
{
    PyObject *record;
    if (PyDict_CheckExact(draft))
        record = PyObject_VectorcallDict(AT(reading, READING_CLASS), NULL, 0, draft);
    else
        record = complete(draft, AT(reading, READING_BUILD)) > 0 ? Py_NewRef(draft) : NULL;
    /* These say that a field is missing, or that the class's own code has refused one. */
    if (record == NULL &&
        (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError)))
        PyErr_Clear();
    return record;
}

static PyObject *
read_record(PyObject *kind, PyObject *data, int room)
{
    PyObject *reading = PyDict_CheckExact(data) ? table_of(readings, kind) : NULL;
    if (reading == NULL || (data = reshaped(reading, data)) == NULL)
        return NULL;
    PyTypeObject *class = (PyTypeObject *)AT(reading, READING_CLASS);
    int direct = is_current(class, AT(reading, READING_BUILD));
    PyObject *draft = direct < 0 ? NULL : direct ? class->tp_alloc(class, 0) : PyDict_New();
    PyObject *extra = NULL, *record = NULL, *key, *value;
    int status = draft ? 0 : -1;
    for (Py_ssize_t at = 0; status == 0 && next_member(data, &at, &key, &value);) {
        status = read_member(reading, draft, &extra, key, value, room);
        Py_DECREF(key);
        Py_DECREF(value);
    }
    if (status == 0 && extra)
        status = set_field(draft, AT(reading, READING_EXTRA), Py_NewRef(extra));
    if (status == 0)
        record = finish_record(reading, draft);
    Py_XDECREF(extra);
    Py_XDECREF(draft);
    Py_DECREF(data);
    return record;
}

/* Pick a member by its tag, else take the first that fits, else Unknown. */
static PyObject *
read_union(PyObject *shape, PyObject *data, int room)
{
    PyObject *others = AT(shape, SHAPE_OF), *tags = AT(shape, SHAPE_MORE);
    int is_object = PyDict_CheckExact(data), may_be_unknown = is_object;
    if (is_object && AT(tags, UNION_TAG_KEY) != Py_None) {
        PyObject *tag = member_at(data, AT(tags, UNION_TAG_KEY));
        may_be_unknown = tag && PyUnicode_CheckExact(tag);
        PyObject *tagged = AT(tags, UNION_TAGGED);
        PyObject *kind = may_be_unknown ? PyDict_GetItemWithError(tagged, tag) : NULL;
        Py_XDECREF(tag);
        if (kind || PyErr_Occurred())
            return kind ? read_record(kind, data, room - 1) : NULL;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(others); i++) {
        PyObject *value = read_value(AT(others, i), data, room);
        if (value || PyErr_Occurred())
            return value;
    }
    PyObject *unknown = AT(tags, UNION_UNKNOWN);
    return may_be_unknown && unknown != Py_None ? PyObject_CallOneArg(unknown, data) : NULL;
}

static PyObject *
read_shaped(PyObject *shape, PyObject *data, int room)
{
    PyObject *value;
    switch (PyLong_AsLong(AT(shape, SHAPE_KIND))) {
    case RECORD:
        return read_record(AT(shape, SHAPE_OF), data, room - 1);
    case UNION:
        return read_union(shape, data, room);
    case LIST:
        return read_array(shape, data, room - 1);
    case TUPLE:
        if ((value = read_array(shape, data, room - 1)))
            Py_SETREF(value, PyList_AsTuple(value));
        return value;
    case OBJECT:
        return read_object(shape, data, room - 1);
    case WHOLE:
        if (!PyFloat_CheckExact(data) || floor(PyFloat_AS_DOUBLE(data)) != PyFloat_AS_DOUBLE(data))
            return NULL;
        return PyLong_FromDouble(PyFloat_AS_DOUBLE(data));
    case CHOICE:
        if (PyUnicode_CheckExact(data) && (value = member_at(AT(shape, SHAPE_OF), data)))
            return value;
        if (AT(shape, SHAPE_MORE) == Py_None)
            return NULL;
        return PyObject_CallOneArg(AT(shape, SHAPE_MORE), data);
    case CALL:
        return PyObject_CallOneArg(AT(shape, SHAPE_OF), data);
    default:
        return NULL;
    }
}

/* read_json(shape, general, empty, data). With `empty`, null stands for an empty object. */
static PyObject *
read_json(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "a reader takes one argument");
    PyObject *data = args[3] == Py_None && args[2] == Py_True ? PyDict_New() : Py_NewRef(args[3]);
    PyObject *value = data ? read_value(args[0], data, MOST_LEVELS) : NULL;
    if (value == NULL && data && give_way())
        value = PyObject_CallOneArg(args[1], data);
    Py_XDECREF(data);
    return value;
}
