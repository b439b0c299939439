/* ContentLengthDecoder.receive_data. Its twin is in content_length.py. */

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
        Py_ssize_t missing = self->missing, size = Py_MIN(missing, end - at);
        self->missing = missing - size;
        if (missing > size)
            return append(tail, at, size, self->length);
        self->head = 0;
        self->length = -1;
        if (emit(out, take(tail, at, size)) < 0)
            return -1;
        at += size;
    }
    return 0;
}

DECODER(ContentLengthDecoder, content_length_parse);
