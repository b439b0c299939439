/* SSEDecoder.receive_data. Its twin is in sse.py.
 *
 * One scan finds a line's end and whether it is all ASCII, which then needs no decoding.
 */

static PyObject *message; /* The default type of an event. */

/* Return the next CR or LF, or `end`. Sets `*wide` if a byte before it is not ASCII. */
static inline const char *
line_end(const char *at, const char *end, unsigned *wide)
{
    if (end - at < BLOCK) {
        for (; at < end && *at != '\r' && *at != '\n'; at++)
            *wide |= *at & 0x80;
        return at;
    }
    for (const char *last = end - BLOCK;; at += BLOCK) {
        at = Py_MIN(at, last); /* The last block may overlap the one before. */
        Block block = load_block(at);
        unsigned stops = either(block, '\r', '\n');
        if (stops) {
            *wide |= not_ascii(block) & (stops ^ (stops - 1));
            return at + lowest_bit(stops);
        }
        *wide |= not_ascii(block);
        if (at == last)
            return end;
    }
}

static inline PyObject *
field_text(const char *value, Py_ssize_t size, unsigned wide)
{
    return wide ? utf8_text(value, size) : ascii_text(value, size);
}

static inline int
sse_add_data(Decoder *self, const char *value, Py_ssize_t size, unsigned wide)
{
    Py_ssize_t before = self->data_size;
    self->data_size += size + 1;
    if (before == 0)
        return store(&self->text, field_text(value, size, wide));
    if (self->text) {
        Py_ssize_t first_size;
        const char *first = PyUnicode_AsUTF8AndSize(self->text, &first_size);
        if (first == NULL || append(&self->data, first, first_size, first_size + 1) < 0)
            return -1;
        Py_CLEAR(self->text);
    }
    return append(&self->data, "\n", 1, 0) < 0 ? -1 : append(&self->data, value, size, 0);
}

/* Emit an event with this data, a new reference, or pass on the failure that NULL stands for. */
static inline int
sse_emit(Decoder *self, PyObject *text, PyObject *out)
{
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
    if (self->last_id != self->id)
        store(&self->last_id, Py_NewRef(self->id));
    return emit(out, event); /* Strings make no cycle, so the collector is not told of it. */
}

static int
sse_dispatch(Decoder *self, PyObject *out)
{
    if (self->data_size == 0) {
        store(&self->last_id, Py_NewRef(self->id));
        return store(&self->type, Py_NewRef(message));
    }
    PyObject *text = self->text;
    self->text = NULL;
    self->data_size = 0;
    if (text == NULL) {
        PyObject *data = take(&self->data, "", 0);
        text = data ? utf8_text(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data)) : NULL;
        Py_XDECREF(data);
    }
    return sse_emit(self, text, out);
}

/* Streams repeat a few types of event, so the last one that was named is kept. */
static inline int
sse_set_type(Decoder *self, const char *value, Py_ssize_t size, unsigned wide)
{
    if (size == 0 || IS(value, size, "message"))
        return store(&self->type, Py_NewRef(message));
    if (wide)
        return store(&self->type, utf8_text(value, size));
    PyObject *known = self->named;
    if (!(known && PyUnicode_GET_LENGTH(known) == size &&
          !memcmp(PyUnicode_1BYTE_DATA(known), value, size)) &&
        store(&self->named, ascii_text(value, size)) < 0)
        return -1;
    return store(&self->type, Py_NewRef(self->named));
}

static inline int
sse_line(Decoder *self, const char *line, Py_ssize_t size, unsigned wide, PyObject *out)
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
        return sse_add_data(self, value, size, wide);
    if (IS(line, name, "event"))
        return sse_set_type(self, value, size, wide);
    if (IS(line, name, "id") && !memchr(value, 0, size))
        return store(&self->id, field_text(value, size, wide));
    if (IS(line, name, "retry"))
        return truth(call(self, "_set_retry", "(y#)", value, size));
    if (name == 0 && self->comments)
        return emit(out, call(self, "_comment", "(y#)", value, size));
    return 0;
}

static int
sse_parse(Decoder *self, const char *at, const char *end, PyObject *out)
{
    if (self->after_cr && at < end) {
        self->after_cr = 0;
        at += *at == '\n';
    }
    while (at < end) {
        unsigned wide = self->tail.size && self->wide_tail;
        const char *stop = *at == '\n' ? at : line_end(at, end, &wide), *next = stop + 1;
        Py_ssize_t size = stop - at;
        if (self->data_size + self->tail.size + size > self->max_size)
            return truth(call(self, "_overflow", "(LO)", line_offset(self, at, end), out));
        if (stop == end) {
            self->wide_tail = wide != 0;
            return append(&self->tail, at, size, 0);
        }
        /* A CR ends its line at once, so that no event waits for an LF that may not come. */
        if (*stop == '\r') {
            self->after_cr = next == end;
            next += next < end && *next == '\n';
        }
        /* Nearly every event ends in its only line of data, and a blank line that has come too. */
        int alone = self->data_size == 0 && self->tail.size == 0;
        if (alone && next < end && size >= 6 && IS(at, 6, "data: ")) {
            int blank = *next == '\n' ? 1 : end - next > 1 && IS(next, 2, "\r\n") ? 2 : 0;
            if (blank) {
                if (sse_emit(self, field_text(at + 6, size - 6, wide), out) < 0)
                    return -1;
                at = next + blank;
                continue;
            }
        }
        PyObject *cut = NULL;
        if (join_tail(self, &at, &size, &cut) < 0)
            return -1;
        int status = sse_line(self, at, size, wide, out);
        Py_XDECREF(cut);
        if (status < 0)
            return -1;
        at = next;
    }
    return 0;
}

DECODER(SSEDecoder, sse_parse);

/* Python's way of freeing an instance of any class costs more than parsing an event does. */
static void
event_dealloc(PyObject *event)
{
    PyTypeObject *class = Py_TYPE(event);
    if (!PyObject_GC_IsTracked(event) && PyTuple_GET_SIZE(event) == 3) { /* As sse_emit makes it. */
        for (int i = 0; i < 3; i++)
            Py_XDECREF(PyTuple_GET_ITEM(event, i));
        class->tp_free(event);
        Py_DECREF(class);
        return;
    }
    PyObject_GC_UnTrack(event);
    Py_TRASHCAN_BEGIN(event, event_dealloc) /* Other events may hold anything, to any depth. */
    PyTuple_Type.tp_dealloc(event);
    Py_DECREF(class);
    Py_TRASHCAN_END
}

/* adopt_event(cls): free the instances of this named tuple with event_dealloc. */
static PyObject *
adopt_event(PyObject *Py_UNUSED(module), PyObject *class)
{
    if (!PyType_Check(class) || ((PyTypeObject *)class)->tp_base != &PyTuple_Type)
        return PyErr_Format(PyExc_TypeError, "expected a named tuple");
    ((PyTypeObject *)class)->tp_dealloc = event_dealloc;
    Py_RETURN_NONE;
}
