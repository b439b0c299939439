/* What the three decoders share. One layout serves them all; each uses its own part.
 *
 * Each type is put in front of the pure class of the same name (see _framing.py), and stores
 * the attributes that both use. The pure class supplies the rest: the constructor, the BOM, the
 * end of the stream, rare lines and every error message.
 *
 * A chunk is parsed in place, and only its unfinished end is copied. A call into Python may run
 * any code, so no pointer into a decoder's buffer is kept across one: the buffer is taken first.
 */

typedef struct {
    PyObject_HEAD
    Buffer tail; /* The unfinished line or body. */
    long long offset;
    Py_ssize_t max_size;
    char open, lenient;
    /* SSE. An event's only line of data is in `text`; from the second on, all are in `data`. */
    PyObject *event_class, *type, *named, *id, *last_id, *text;
    Buffer data;
    Py_ssize_t data_size;
    char comments, after_cr, wide_tail; /* Whether the tail may be more than ASCII. */
    /* Content-Length */
    PyObject *other;
    Py_ssize_t max_head, max_line, head, length, missing;
    char glued;
} Decoder;

/* Parses the bytes from `at` to `end`, which is at self->offset in the stream, into `out`. */
typedef int (*Parser)(Decoder *self, const char *at, const char *end, PyObject *out);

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

/* Like emit, these two consume a new reference, or pass on the failure that NULL stands for. */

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

static inline PyObject *
receive(Decoder *self, PyObject *data, Parser parse)
{
    data = self->open && PyBytes_CheckExact(data) ? Py_NewRef(data)
                                                  : call(self, "_admit", "(O)", data);
    PyObject *out = data && PyBytes_Check(data) ? new_list() : NULL;
    if (out) {
        const char *at = PyBytes_AS_STRING(data), *end = at + PyBytes_GET_SIZE(data);
        Py_BEGIN_CRITICAL_SECTION(self);
        self->offset += end - at;
        if (parse(self, at, end, out) < 0)
            Py_CLEAR(out);
        Py_END_CRITICAL_SECTION();
    }
    Py_XDECREF(data);
    return out;
}

static PyObject *
release(Decoder *self, PyObject *Py_UNUSED(ignored))
{
    PyObject *tail;
    Py_BEGIN_CRITICAL_SECTION(self);
    Py_CLEAR(self->text);
    Py_CLEAR(self->data.bytes);
    self->data.size = self->data_size = 0;
    tail = take(&self->tail, "", 0);
    Py_END_CRITICAL_SECTION();
    return tail;
}

static void
dealloc(Decoder *self)
{
    PyObject *owned[] = {self->tail.bytes, self->data.bytes, self->event_class, self->type,
                         self->named, self->id, self->last_id, self->text, self->other};
    for (size_t i = 0; i < sizeof(owned) / sizeof(*owned); i++)
        Py_XDECREF(owned[i]);
    Py_TYPE(self)->tp_free(self);
}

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
    static PyObject *Name##_make(PyObject *class, PyObject *doc)                         \
    {                                                                                    \
        static PyMethodDef method = {"receive_data", Name##_receive, METH_O, NULL};      \
        method.ml_doc = PyUnicode_AsUTF8(Py_NewRef(doc)); /* It is kept for good. */     \
        return method.ml_doc ? PyDescr_NewMethod((PyTypeObject *)class, &method) : NULL; \
    }                                                                                    \
    static PyMethodDef Name##_methods[] = {                                              \
        {"_make_receive_data", Name##_make, METH_O | METH_CLASS, NULL},                  \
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
