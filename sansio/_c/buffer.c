/* Collects bytes in the very object that is handed out in the end. */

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
