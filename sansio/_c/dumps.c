/* sansio.dumps: JSON values and models, straight to bytes. Its twin is in _json.py.
 *
 * Here -1, with or without an exception, leaves the whole value to the twin.
 */

typedef struct {
    char *start, *at, *end;
    PyObject *bytes; /* Where `start` points, once `first` is outgrown. */
    char first[2048];
} Output;

static inline void
open_output(Output *out)
{
    out->start = out->at = out->first;
    out->end = out->first + sizeof(out->first);
    out->bytes = NULL;
}

static int
grow(Output *out, Py_ssize_t more)
{
    Py_ssize_t size = out->at - out->start;
    if (more > PY_SSIZE_T_MAX / 4 - size)
        return -1;
    Py_ssize_t capacity = 2 * size + more + more / 8;
    if (out->bytes)
        _PyBytes_Resize(&out->bytes, capacity);
    else if ((out->bytes = PyBytes_FromStringAndSize(NULL, capacity)))
        memcpy(PyBytes_AS_STRING(out->bytes), out->first, size);
    if (out->bytes == NULL)
        return -1;
    out->start = PyBytes_AS_STRING(out->bytes);
    out->at = out->start + size;
    out->end = out->start + capacity;
    return 0;
}

static inline int
reserve(Output *out, Py_ssize_t size)
{
    return out->end - out->at >= size ? 0 : grow(out, size);
}

static inline int
write_raw(Output *out, const char *text, Py_ssize_t size)
{
    if (reserve(out, size) < 0)
        return -1;
    memcpy(out->at, text, size);
    out->at += size;
    return 0;
}

#define WRITE(out, word) write_raw(out, word, sizeof(word) - 1)

static inline int
write_bytes(Output *out, PyObject *bytes)
{
    return write_raw(out, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
}

/* Each item is followed by a comma, and the closing bracket takes the place of the last one. */
static inline int
write_close(Output *out, char bracket)
{
    out->at -= out->at[-1] == ',';
    return write_raw(out, &bracket, 1);
}

static inline char *
write_escape(char *to, unsigned char byte)
{
    static const char letters[] = "uuuuuuuubtnufruuuuuuuuuuuuuuuuuu", hex[] = "0123456789abcdef";
    *to++ = '\\';
    if ((*to++ = byte < 0x20 ? letters[byte] : (char)byte) != 'u')
        return to;
    memcpy(to, (char[]){'0', '0', hex[byte >> 4], hex[byte & 15]}, 4);
    return to + 4;
}

static int
write_string(Output *out, PyObject *string)
{
    Py_ssize_t size;
    const char *at = PyUnicode_AsUTF8AndSize(string, &size);
    if (at == NULL || reserve(out, size + 2) < 0)
        return -1;
    const char *end = at + size;
    char *to = out->at;
    *to++ = '"';
    while (at < end) { /* There is always room for the rest as it is, and a quote. */
        if (end - at >= BLOCK) {
            Block block = load_block(at);
            unsigned special = either(block, '"', '\\') | controls(block);
            int plain = special ? lowest_bit(special) : BLOCK;
            memcpy(to, at, BLOCK);
            to += plain;
            at += plain;
            if (!special)
                continue;
        }
        else if ((unsigned char)*at >= 0x20 && *at != '"' && *at != '\\') {
            *to++ = *at++;
            continue;
        }
        out->at = to;
        if (reserve(out, end - at + 6) < 0)
            return -1;
        to = write_escape(out->at, (unsigned char)*at++);
    }
    *to++ = '"';
    out->at = to;
    return 0;
}

static int
write_repr(Output *out, PyObject *text)
{
    int status = text ? write_raw(out, PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text)) : -1;
    Py_XDECREF(text);
    return status;
}

/* Spell a number so that it ends at `at`, and return where it begins. */
static inline char *
digits_before(char *at, unsigned long long number)
{
    do
        *--at = (char)('0' + number % 10);
    while (number /= 10);
    return at;
}

static int
write_int(Output *out, PyObject *number)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow)
        return write_repr(out, PyLong_Type.tp_repr(number));
    char digits[24], *end = digits + sizeof(digits);
    unsigned long long bits = (unsigned long long)value;
    char *at = digits_before(end, value < 0 ? 0 - bits : bits);
    if (value < 0)
        *--at = '-';
    return write_raw(out, at, end - at);
}

static int
write_float(Output *out, PyObject *number)
{
    double size = fabs(PyFloat_AS_DOUBLE(number));
    if (!isfinite(size))
        return -1;
    /* msgspec finds the digits several times as fast, but spells an exponent in its own way. */
    if (msgspec_write == NULL || size < 1e-4 || size >= 1e16)
        return write_repr(out, PyFloat_Type.tp_repr(number));
    PyObject *bytes = PyObject_CallOneArg(msgspec_write, number);
    int status = bytes && PyBytes_Check(bytes) ? write_bytes(out, bytes) : -1;
    Py_XDECREF(bytes);
    return status;
}

/* `room` is how many levels may yet be opened. Within a model, `typed`, every type that has a
 * writer is allowed; outside, only JSON and models are. */
static int write_nested(Output *out, PyObject *value, int room, int typed);

/* Write a new reference and let go of it, or pass on the failure that NULL stands for. */
static inline int
write_value(Output *out, PyObject *value, int room, int typed)
{
    if (value == NULL)
        return -1;
    int status = PyUnicode_CheckExact(value) ? write_string(out, value)
                 : PyLong_CheckExact(value)  ? write_int(out, value)
                 : value == Py_None          ? WRITE(out, "null")
                 : value == Py_True          ? WRITE(out, "true")
                 : value == Py_False         ? WRITE(out, "false")
                 : PyFloat_CheckExact(value) ? write_float(out, value)
                                             : write_nested(out, value, room, typed);
    Py_DECREF(value);
    return status;
}

static int
write_record(Output *out, PyObject *record, PyObject *writing, int room)
{
    PyObject *outputs = AT(writing, WRITING_OUTPUTS), *value = NULL;
    int status = extra_of(record, writing, &value);
    Py_XDECREF(value);
    if (status < 0 || room == 0)
        return -1;
    if (status > 0 || AT(writing, WRITING_HEAD) == Py_None) /* It takes a dict to merge these. */
        return write_value(out, unstructure_record(record, writing), room, 0);
    if (write_bytes(out, AT(writing, WRITING_HEAD)) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(outputs); i++) {
        if ((status = output_of(record, AT(outputs, i), &value)) == 0)
            continue;
        if (status > 0 && write_bytes(out, AT(AT(outputs, i), OUTPUT_PREFIX)) < 0)
            Py_CLEAR(value);
        if (status < 0 || write_value(out, value, room - 1, 1) < 0 || WRITE(out, ",") < 0)
            return -1;
    }
    return write_close(out, '}');
}

static int
write_nested(Output *out, PyObject *value, int room, int typed)
{
    PyObject *key, *item;
    if (PyDict_CheckExact(value)) {
        if (room == 0 || WRITE(out, "{") < 0)
            return -1;
        for (Py_ssize_t at = 0; next_member(value, &at, &key, &item);) {
            if (!PyUnicode_Check(key) || write_string(out, key) < 0 || WRITE(out, ":") < 0)
                Py_CLEAR(item);
            Py_DECREF(key);
            if (write_value(out, item, room - 1, typed) < 0 || WRITE(out, ",") < 0)
                return -1;
        }
        return write_close(out, '}');
    }
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
        if (room == 0 || WRITE(out, "[") < 0)
            return -1;
        for (Py_ssize_t i = 0; (item = item_at(value, i)); i++)
            if (write_value(out, item, room - 1, typed) < 0 || WRITE(out, ",") < 0)
                return -1;
        return write_close(out, ']');
    }
    if (typed || (model_class && PyObject_TypeCheck(value, model_class))) {
        PyObject *writer = table_of(writers, Py_TYPE(value));
        if (writer && PyTuple_Check(writer))
            return write_record(out, value, writer, room);
        return write_value(out, writer ? PyObject_CallOneArg(writer, value) : NULL, room, 0);
    }
    if (PyUnicode_Check(value)) /* Such as a StrEnum. */
        return write_string(out, value);
    return PyLong_Check(value) ? write_int(out, value) : -1;
}

static PyObject *
encode(PyObject *value, Py_ssize_t max_depth)
{
    Output out;
    open_output(&out);
    if (write_value(&out, Py_NewRef(value), (int)Py_MIN(max_depth, MOST_LEVELS), 0) < 0)
        Py_CLEAR(out.bytes);
    else if (out.bytes)
        _PyBytes_Resize(&out.bytes, out.at - out.start);
    else
        return PyBytes_FromStringAndSize(out.start, out.at - out.start);
    return out.bytes;
}

static PyObject *dumps(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
static Front dumps_front = {
    .method = {"dumps", (PyCFunction)(void (*)(void))dumps, METH_FASTCALL | METH_KEYWORDS, NULL},
};

static PyObject *
dumps(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    Py_ssize_t max_depth = depth_argument(&dumps_front, args, count, names);
    PyObject *bytes = max_depth < 0 || stdlib_scan == NULL ? NULL : encode(args[0], max_depth);
    if (bytes == NULL && give_way())
        return PyObject_Vectorcall(dumps_front.twin, args, count, names);
    return bytes;
}

static PyObject *
make_dumps(PyObject *module, PyObject *args)
{
    return make_front(&dumps_front, module, args);
}
