/* The whole and usual chunks of an HTTP body (RFC 9112, 7.1). Its twin is in http/_body.py. */

/* If a whole chunk with a bare size begins at `at`, point to its data and return its size.
 * Otherwise, and for the last chunk, return 0. */
static inline Py_ssize_t
chunk_at(const char *at, const char *end, const char **data)
{
    Py_ssize_t size = 0;
    for (int digits = 0; digits < 7 && at < end && Py_ISXDIGIT(*at); digits++, at++)
        size = size * 16 + (*at <= '9' ? *at - '0' : (*at | 0x20) - 'a' + 10);
    if (end - at < size + 4 || !IS(at, 2, "\r\n") || !IS(at + 2 + size, 2, "\r\n"))
        return 0;
    *data = at + 2;
    return size;
}

/* whole_chunks(data, start): the data of those from `start` on, and where they end. */
static PyObject *
whole_chunks(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *bytes;
    Py_ssize_t start, size, total = 0;
    if (!PyArg_ParseTuple(args, "Sn", &bytes, &start))
        return NULL;
    const char *base = PyBytes_AS_STRING(bytes), *end = base + PyBytes_GET_SIZE(bytes);
    const char *first = base + Py_MIN(Py_MAX(start, 0), end - base), *at, *data;
    for (at = first; (size = chunk_at(at, end, &data)); at = data + size + 2)
        total += size;
    PyObject *body = PyBytes_FromStringAndSize(NULL, total);
    if (body == NULL)
        return NULL;
    char *to = PyBytes_AS_STRING(body);
    for (at = first; (size = chunk_at(at, end, &data)); at = data + size + 2, to += size)
        memcpy(to, data, size);
    return Py_BuildValue("Nn", body, (Py_ssize_t)(at - base));
}
