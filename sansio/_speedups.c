/* The three decoders' receive_data, in C.
 *
 * Each type is put in front of the pure class of the same name (see _framing.py), and stores
 * the attributes that both use. The pure class supplies the rest: the constructor, the BOM, the
 * end of the stream, rare lines and every error message.
 *
 * A chunk is parsed in place, and only its unfinished end is copied. A call into Python may run
 * any code, so no pointer into a decoder's buffer is kept across one: the buffer is taken first.
 * A function that returns an int returns -1 with an exception set.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

/* Buffer: collects bytes in the very object that is handed out in the end. */

typedef struct {
    PyObject *bytes; /* NULL while empty. Its length is the capacity. */
    Py_ssize_t size;
} Buffer;

/* `expected` is the final size, or 0 if unknown. It is trusted once a part of it has come. */
static int
append(Buffer *buffer, const char *text, Py_ssize_t size, Py_ssize_t expected)
{
    Py_ssize_t held = buffer->size, needed = held + size;
    if (size == 0)
        return 0;
    if (buffer->bytes == NULL || needed > PyBytes_GET_SIZE(buffer->bytes)) {
        Py_ssize_t capacity = Py_MAX(needed, held + held / 2);
        if (expected >= needed && needed >= expected / 16)
            capacity = expected;
        buffer->size = 0; /* A failure frees the bytes. */
        if (buffer->bytes == NULL)
            buffer->bytes = PyBytes_FromStringAndSize(NULL, capacity);
        else
            _PyBytes_Resize(&buffer->bytes, capacity);
        if (buffer->bytes == NULL)
            return -1;
    }
    memcpy(PyBytes_AS_STRING(buffer->bytes) + held, text, size);
    buffer->size = needed;
    return 0;
}

/* Empty the buffer, and return its bytes with `text` added. */
static inline PyObject *
take(Buffer *buffer, const char *text, Py_ssize_t size)
{
    if (buffer->bytes == NULL)
        return PyBytes_FromStringAndSize(text, size);
    if (append(buffer, text, size, buffer->size + size) < 0)
        return NULL;
    Buffer taken = *buffer;
    *buffer = (Buffer){NULL, 0};
    _PyBytes_Resize(&taken.bytes, taken.size);
    return taken.bytes;
}

/* What the decoders share. One layout serves all three; each uses its own part. */

typedef struct {
    PyObject_HEAD
    Buffer tail; /* The unfinished line or body. */
    long long offset;
    Py_ssize_t max_size;
    char open, lenient;
    /* SSE. An event's only line of data is in `text`; from the second on, all are in `data`. */
    PyObject *event_class, *type, *id, *last_id, *text;
    Buffer data;
    Py_ssize_t data_size;
    char comments, after_cr;
    /* Content-Length */
    PyObject *other;
    Py_ssize_t max_head, max_line, head, length, missing;
    char glued;
} Decoder;

/* Parses the bytes from `at` to `end`, which is at self->offset in the stream, into `out`. */
typedef int (*Parser)(Decoder *self, const char *at, const char *end, PyObject *out);

#define IS(text, size, word) ((size) == sizeof(word) - 1 && !memcmp(text, word, sizeof(word) - 1))

/* Call a method of the pure class. `format` describes a tuple, as for Py_BuildValue. */
static PyObject *
call(Decoder *self, const char *name, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *args = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *key = args ? PyUnicode_InternFromString(name) : NULL; /* So the look-up is cached. */
    PyObject *method = key ? PyObject_GetAttr((PyObject *)self, key) : NULL;
    PyObject *result = method ? PyObject_CallObject(method, args) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(key);
    Py_XDECREF(method);
    return result;
}

/* These three consume a new reference, or pass on the failure that NULL stands for. */

static int
emit(PyObject *out, PyObject *item)
{
    int status = item ? PyList_Append(out, item) : -1;
    Py_XDECREF(item);
    return status;
}

static int
store(PyObject **slot, PyObject *value)
{
    if (value == NULL)
        return -1;
    Py_XSETREF(*slot, value);
    return 0;
}

static int
truth(PyObject *result)
{
    int status = result ? result == Py_True : -1;
    Py_XDECREF(result);
    return status;
}

/* Where in the stream the line that goes on at `at` began. */
static long long
line_offset(Decoder *self, const char *at, const char *end)
{
    return self->offset - (end - at) - self->tail.size;
}

/* If the line began in an earlier chunk, point to all of it, in the new reference `*owner`. */
static int
join_tail(Decoder *self, const char **line, Py_ssize_t *size, PyObject **owner)
{
    if (self->tail.size == 0)
        return 0;
    *owner = take(&self->tail, *line, *size);
    return *owner ? PyBytes_AsStringAndSize(*owner, (char **)line, size) : -1;
}

static const char *
find(const char *at, const char *end, char byte)
{
    const char *found = memchr(at, byte, end - at);
    return found ? found : end;
}

static inline PyObject *
receive(Decoder *self, PyObject *data, Parser parse)
{
    data = self->open && PyBytes_CheckExact(data) ? Py_NewRef(data)
                                                  : call(self, "_admit", "(O)", data);
    PyObject *out = data && PyBytes_Check(data) ? PyList_New(0) : NULL;
    if (out) {
        const char *at = PyBytes_AS_STRING(data), *end = at + PyBytes_GET_SIZE(data);
        self->offset += end - at;
        if (parse(self, at, end, out) < 0)
            Py_CLEAR(out);
    }
    Py_XDECREF(data);
    return out;
}

static PyObject *
release(Decoder *self, PyObject *Py_UNUSED(ignored))
{
    Py_CLEAR(self->text);
    Py_CLEAR(self->data.bytes);
    self->data.size = self->data_size = 0;
    return take(&self->tail, "", 0);
}

static void
dealloc(Decoder *self)
{
    PyObject *owned[] = {self->tail.bytes, self->data.bytes, self->event_class, self->type,
                         self->id, self->last_id, self->text, self->other};
    for (size_t i = 0; i < sizeof(owned) / sizeof(*owned); i++)
        Py_XDECREF(owned[i]);
    Py_TYPE(self)->tp_free(self);
}

/* SSE */

static PyObject *message; /* The default type of an event. */

#define DECODE(text, size) PyUnicode_DecodeUTF8(text, size, "replace")

static int
sse_add_data(Decoder *self, const char *value, Py_ssize_t size)
{
    Py_ssize_t before = self->data_size;
    self->data_size += size + 1;
    if (before == 0)
        return store(&self->text, DECODE(value, size));
    if (self->text) {
        Py_ssize_t first_size;
        const char *first = PyUnicode_AsUTF8AndSize(self->text, &first_size);
        if (first == NULL || append(&self->data, first, first_size, first_size + 1) < 0)
            return -1;
        Py_CLEAR(self->text);
    }
    return append(&self->data, "\n", 1, 0) < 0 ? -1 : append(&self->data, value, size, 0);
}

static int
sse_dispatch(Decoder *self, PyObject *out)
{
    store(&self->last_id, Py_NewRef(self->id));
    if (self->data_size == 0)
        return store(&self->type, Py_NewRef(message));
    PyObject *text = self->text;
    self->text = NULL;
    self->data_size = 0;
    if (text == NULL) {
        PyObject *data = take(&self->data, "", 0);
        text = data ? DECODE(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data)) : NULL;
        Py_XDECREF(data);
    }
    PyTypeObject *class = (PyTypeObject *)self->event_class;
    PyObject *event = text ? PyObject_GC_NewVar(PyObject, class, 3) : NULL;
    if (event == NULL) {
        Py_XDECREF(text);
        return -1;
    }
#if PY_VERSION_HEX >= 0x030E0000
    ((PyTupleObject *)event)->ob_hash = -1; /* Not yet computed. */
#endif
    PyTuple_SET_ITEM(event, 0, self->type);
    PyTuple_SET_ITEM(event, 1, text);
    PyTuple_SET_ITEM(event, 2, Py_NewRef(self->id));
    self->type = Py_NewRef(message);
    return emit(out, event); /* Strings make no cycle, so the collector is not told of it. */
}

static int
sse_line(Decoder *self, const char *line, Py_ssize_t size, PyObject *out)
{
    if (size == 0)
        return sse_dispatch(self, out);
    Py_ssize_t name = 0;
    while (name < size && name <= 5 && line[name] != ':') /* No known name is longer. */
        name++;
    Py_ssize_t skip = Py_MIN(name + 1, size);
    skip += skip < size && line[skip] == ' ';
    const char *value = line + skip;
    size -= skip;
    if (IS(line, name, "data"))
        return sse_add_data(self, value, size);
    if (IS(line, name, "event")) {
        int usual = size == 0 || IS(value, size, "message");
        return store(&self->type, usual ? Py_NewRef(message) : DECODE(value, size));
    }
    if (IS(line, name, "id") && !memchr(value, 0, size))
        return store(&self->id, DECODE(value, size));
    if (IS(line, name, "retry"))
        return truth(call(self, "_set_retry", "(y#)", value, size));
    if (name == 0 && self->comments)
        return emit(out, call(self, "_comment", "(y#)", value, size));
    return 0;
}

static int
sse_parse(Decoder *self, const char *at, const char *end, PyObject *out)
{
    const char *cr = NULL, *lf = NULL; /* The next of each, so that no byte is searched twice. */
    while (at < end) {
        /* A CR ends its line at once, so that no event waits for an LF that may not come. */
        if (self->after_cr) {
            self->after_cr = 0;
            at += *at == '\n';
            continue;
        }
        if (cr == NULL || cr < at)
            cr = *at == '\r' ? at : find(at, end, '\r');
        if (lf == NULL || lf < at)
            lf = *at == '\n' ? at : find(at, end, '\n');
        const char *stop = Py_MIN(cr, lf);
        Py_ssize_t size = stop - at;
        if (self->data_size + self->tail.size + size > self->max_size)
            return truth(call(self, "_overflow", "(LO)", line_offset(self, at, end), out));
        if (stop == end)
            return append(&self->tail, at, size, 0);
        self->after_cr = stop == cr;
        PyObject *cut = NULL;
        if (join_tail(self, &at, &size, &cut) < 0)
            return -1;
        int status = sse_line(self, at, size, out);
        Py_XDECREF(cut);
        if (status < 0)
            return -1;
        at = stop + 1;
    }
    return 0;
}

/* NDJSON */

static int
ndjson_parse(Decoder *self, const char *at, const char *end, PyObject *out)
{
    Buffer *tail = &self->tail;
    while (at < end) {
        const char *stop = find(at, end, '\n');
        Py_ssize_t size = stop - at;
        /* A last CR is, or may turn out to be, part of the line end. */
        int cr = size ? stop[-1] == '\r'
                      : tail->size && PyBytes_AS_STRING(tail->bytes)[tail->size - 1] == '\r';
        if (tail->size + size - cr > self->max_size)
            return truth(call(self, "_overflow", "(LO)", line_offset(self, at, end), out));
        if (stop == end)
            return append(tail, at, size, 0);
        if (size)
            size -= cr;
        else
            tail->size -= cr;
        PyObject *line = take(tail, at, size);
        if (line == NULL)
            return -1;
        const char *text = PyBytes_AS_STRING(line);
        while (Py_ISSPACE(*text)) /* Every bytes object ends in a NUL. */
            text++;
        if (text == PyBytes_AS_STRING(line) + PyBytes_GET_SIZE(line))
            Py_DECREF(line);
        else if (emit(out, self->lenient ? call(self, "_judge", "(N)", line) : line) < 0)
            return -1;
        at = stop + 1;
    }
    return 0;
}

/* Content-Length */

static int
is_token(char byte) /* RFC 9110, 5.6.2 */
{
    return Py_ISALNUM(byte) || byte == '-' || (byte && strchr("!#$%&'*+.^_`|~", byte));
}

static int
is_length_header(const char *line, Py_ssize_t size)
{
    return size >= 15 && line[14] == ':' &&
           (IS(line, 15, "Content-Length:") || !PyOS_strnicmp(line, "content-length:", 15));
}

/* Take in a whole line, and return whether a body follows. Faults and noise go to Python. */
static inline int
header_line(Decoder *self, const char *line, Py_ssize_t size, long long offset, PyObject *out)
{
    const char *at = line, *end = line + size;
    while (end > at && (end[-1] == '\n' || end[-1] == '\r'))
        end--;
    if (self->glued || self->head + size > self->max_head)
        goto unusual;
    if (at == end) {
        if (self->head == 0)
            return 0;
        if (self->length < 0)
            goto unusual;
    }
    else if (is_length_header(at, end - at)) {
        at += 15;
        while (at < end && (*at == ' ' || *at == '\t'))
            at++;
        if (at == end || end - at > 18 || self->length >= 0)
            goto unusual;
        long long length = 0;
        while (at < end && Py_ISDIGIT(*at))
            length = length * 10 + (*at++ - '0');
        if (at < end || length > self->max_size)
            goto unusual;
        self->length = (Py_ssize_t)length;
    }
    else {
        while (at < end && is_token(*at))
            at++;
        if (at == line || *at != ':' || (self->lenient && self->head == 0))
            goto unusual;
        if (self->length < 0 &&
            store(&self->other, PyBytes_FromStringAndSize(line, end - line)) < 0)
            return -1;
    }
    self->head += size;
    return line == end;

unusual:
    return truth(call(self, "_read_line", "(y#LO)", line, size, offset, out));
}

static int
content_length_parse(Decoder *self, const char *at, const char *end, PyObject *out)
{
    Buffer *tail = &self->tail;
    while (at < end) {
        if (self->missing == 0) {
            const char *stop = end - at > 1 && IS(at, 2, "\r\n") ? at + 1 : find(at, end, '\n');
            Py_ssize_t size = stop - at + (stop < end);
            Py_ssize_t limit = self->head ? self->max_head - self->head : self->max_line;
            long long offset = line_offset(self, at, end);
            if (tail->size + size > limit) {
                PyObject *line = take(tail, at, Py_MAX(0, limit + 1 - tail->size));
                return line ? truth(call(self, "_overflow", "(NLO)", line, offset, out)) : -1;
            }
            if (stop == end)
                return append(tail, at, size, 0);
            PyObject *cut = NULL;
            if (join_tail(self, &at, &size, &cut) < 0)
                return -1;
            int body = header_line(self, at, size, offset, out);
            Py_XDECREF(cut);
            if (body < 0)
                return -1;
            at = stop + 1;
            if (!body)
                continue;
            self->missing = Py_MAX(0, self->length);
        }
        Py_ssize_t size = Py_MIN(self->missing, end - at);
        self->missing -= size;
        if (self->missing)
            return append(tail, at, size, self->length);
        self->head = 0;
        self->length = -1;
        if (emit(out, take(tail, at, size)) < 0)
            return -1;
        at += size;
    }
    return 0;
}

/* The module */

#define DOC "receive_data($self, data, /)\n--\n\nReturn the items that `data` completes."
#define MEMBER(kind, name) {"_" #name, kind, offsetof(Decoder, name), 0, NULL}

static PyMemberDef members[] = {
    MEMBER(T_LONGLONG, offset),   MEMBER(T_PYSSIZET, max_size),
    MEMBER(T_BOOL, open),         MEMBER(T_BOOL, lenient),
    MEMBER(T_OBJECT_EX, type),    MEMBER(T_OBJECT_EX, event_class),
    MEMBER(T_OBJECT_EX, id),      MEMBER(T_OBJECT_EX, last_id),
    MEMBER(T_BOOL, comments),     MEMBER(T_PYSSIZET, data_size),
    MEMBER(T_PYSSIZET, max_head), MEMBER(T_PYSSIZET, max_line),
    MEMBER(T_PYSSIZET, head),     MEMBER(T_PYSSIZET, length),
    MEMBER(T_PYSSIZET, missing),  MEMBER(T_OBJECT_EX, other),
    MEMBER(T_BOOL, glued),        {NULL, 0, 0, 0, NULL},
};

/* The interpreter calls a method faster if it belongs to the instance's exact class, so
 * receive_data is made for the subclass. */
#define DECODER(Name, parse)                                                             \
    static PyObject *Name##_receive(PyObject *self, PyObject *data)                      \
    {                                                                                    \
        return receive((Decoder *)self, data, parse);                                    \
    }                                                                                    \
    static PyObject *Name##_make(PyObject *class, PyObject *Py_UNUSED(ignored))          \
    {                                                                                    \
        static PyMethodDef method = {"receive_data", Name##_receive, METH_O, DOC};       \
        return PyDescr_NewMethod((PyTypeObject *)class, &method);                        \
    }                                                                                    \
    static PyMethodDef Name##_methods[] = {                                              \
        {"_make_receive_data", Name##_make, METH_NOARGS | METH_CLASS, NULL},             \
        {"_release", (PyCFunction)release, METH_NOARGS, NULL},                           \
        {NULL, NULL, 0, NULL},                                                           \
    };                                                                                   \
    static PyTypeObject Name = {                                                         \
        PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sansio._speedups." #Name,              \
        .tp_basicsize = sizeof(Decoder),                                                 \
        .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,                            \
        .tp_new = PyType_GenericNew,                                                     \
        .tp_dealloc = (destructor)dealloc,                                               \
        .tp_methods = Name##_methods,                                                    \
        .tp_members = members,                                                           \
    }

DECODER(SSEDecoder, sse_parse);
DECODER(NDJSONDecoder, ndjson_parse);
DECODER(ContentLengthDecoder, content_length_parse);

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "sansio._speedups", .m_size = -1};

PyMODINIT_FUNC
PyInit__speedups(void)
{
    message = PyUnicode_InternFromString("message");
    PyObject *module = message ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddType(module, &SSEDecoder) < 0 ||
                   PyModule_AddType(module, &NDJSONDecoder) < 0 ||
                   PyModule_AddType(module, &ContentLengthDecoder) < 0))
        Py_CLEAR(module);
    return module;
}
