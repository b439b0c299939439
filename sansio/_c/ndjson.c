/* NDJSONDecoder.receive_data. Its twin is in ndjson.py. */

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

DECODER(NDJSONDecoder, ndjson_parse);
