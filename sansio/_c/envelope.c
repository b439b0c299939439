/* The usual JSON-RPC messages, read and written. Their twin is the rest of jsonrpc/_connection.py,
 * which gets every message that is not usual. */

/* The members of `Usual`, in jsonrpc/_usual.py. */
enum { USUAL_FRAMING, USUAL_MAX_SIZE, USUAL_MAX_DEPTH, USUAL_CANCEL, USUAL_NOTIFICATION,
       USUAL_REQUEST, USUAL_SUCCESS };
enum { UNFRAMED, LINE, COUNTED };

/* NULL, with or without an exception, if the message is not usual. */
static PyObject *
event_of(PyObject *usual, PyObject *message)
{
    PyObject *version = NULL, *id = NULL, *method = NULL, *params = NULL, *result = NULL;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(message, &at, &key, &value);) { /* It is not shared. */
        Py_ssize_t size = PyUnicode_IS_ASCII(key) ? PyUnicode_GET_LENGTH(key) : 0;
        const char *name = PyUnicode_DATA(key);
        if (IS(name, size, "jsonrpc"))
            version = value;
        else if (IS(name, size, "id"))
            id = value;
        else if (IS(name, size, "method"))
            method = value;
        else if (IS(name, size, "params"))
            params = value;
        else if (IS(name, size, "result"))
            result = value;
        else if (IS(name, size, "error"))
            return NULL;
    }
    if (!version || !PyUnicode_Check(version) || PyUnicode_CompareWithASCIIString(version, "2.0"))
        return NULL;
    if (method == NULL) {
        if (id == NULL || !PyLong_CheckExact(id) || result == NULL)
            return NULL;
        return PyObject_Vectorcall(AT(usual, USUAL_SUCCESS), (PyObject *[]){id, result}, 2, NULL);
    }
    if (!PyUnicode_Check(method) || (params && !PyDict_Check(params) && !PyList_Check(params)))
        return NULL;
    PyObject *fields[] = {id, method, params ? params : Py_None};
    if (id)
        return PyLong_CheckExact(id) || PyUnicode_Check(id)
                   ? PyObject_Vectorcall(AT(usual, USUAL_REQUEST), fields, 3, NULL) : NULL;
    if (AT(usual, USUAL_CANCEL) != Py_None && !PyUnicode_Compare(method, AT(usual, USUAL_CANCEL)))
        return NULL;
    return PyObject_Vectorcall(AT(usual, USUAL_NOTIFICATION), fields + 1, 2, NULL);
}

/* read_usual(usual, frame): its event, or None. */
static PyObject *
read_usual(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "expected two arguments");
    PyObject *usual = args[0], *frame = args[1];
    if (!PyBytes_CheckExact(frame) || PyBytes_AS_STRING(frame)[0] != '{' ||
        PyBytes_GET_SIZE(frame) > PyLong_AsSsize_t(AT(usual, USUAL_MAX_SIZE)))
        Py_RETURN_NONE;
    PyObject *message = parse(frame, PyLong_AsSsize_t(AT(usual, USUAL_MAX_DEPTH)));
    PyObject *event = message ? event_of(usual, message) : NULL;
    Py_XDECREF(message);
    return event || !give_way() ? event : Py_NewRef(Py_None);
}

static int
write_envelope(Output *out, PyObject *id, PyObject *method, PyObject *payload, int room)
{
    if (WRITE(out, "{\"jsonrpc\":\"2.0\"") < 0)
        return -1;
    if (id != Py_None && (WRITE(out, ",\"id\":") < 0 || write_value(out, Py_NewRef(id), 0, 0) < 0))
        return -1;
    if (method == Py_None) {
        if (id == Py_None || WRITE(out, ",\"result\":") < 0)
            return -1;
    }
    else {
        if (!PyUnicode_CheckExact(method) || WRITE(out, ",\"method\":") < 0 ||
            write_string(out, method) < 0)
            return -1;
        if (payload == Py_None)
            return WRITE(out, "}");
        if (!(PyDict_CheckExact(payload) || PyList_CheckExact(payload) ||
              (model_class && PyObject_TypeCheck(payload, model_class))) ||
            WRITE(out, ",\"params\":") < 0)
            return -1;
    }
    return write_value(out, Py_NewRef(payload), room, 0) < 0 ? -1 : WRITE(out, "}");
}

static PyObject *
framed(Output *out, long framing)
{
    static const char name[] = "Content-Length: ";
    char room[48], *end = room + sizeof(room), *head = end;
    Py_ssize_t size = out->at - out->start;
    if (framing == COUNTED) {
        head = digits_before(memcpy(end - 4, "\r\n\r\n", 4), size);
        head = memcpy(head - strlen(name), name, strlen(name));
    }
    PyObject *frame = PyBytes_FromStringAndSize(NULL, end - head + size + (framing == LINE));
    if (frame) {
        char *to = PyBytes_AS_STRING(frame);
        memcpy(to, head, end - head);
        memcpy(to + (end - head), out->start, size);
        if (framing == LINE)
            to[size] = '\n';
    }
    return frame;
}

/* write_usual(usual, id, method, payload): a whole frame, or None. A notification has None for its
 * id, and a result for its method. */
static PyObject *
write_usual(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "expected four arguments");
    PyObject *usual = args[0], *frame = NULL;
    Py_ssize_t max_depth = PyLong_AsSsize_t(AT(usual, USUAL_MAX_DEPTH));
    Output out;
    open_output(&out);
    int room = (int)Py_MIN(max_depth, MOST_LEVELS) - 1;
    if (stdlib_scan && room >= 0 && write_envelope(&out, args[1], args[2], args[3], room) == 0 &&
        out.at - out.start <= PyLong_AsSsize_t(AT(usual, USUAL_MAX_SIZE)))
        frame = framed(&out, PyLong_AsLong(AT(usual, USUAL_FRAMING)));
    Py_XDECREF(out.bytes);
    return frame || !give_way() ? frame : Py_NewRef(Py_None);
}
