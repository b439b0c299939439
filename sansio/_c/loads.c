/* sansio.loads: check the depth, then call a parser. Its twin is in _json.py. */

/* The twin sets these at its first call. The standard library's scanner is used without msgspec. */
static PyObject *msgspec_parse, *stdlib_scan, *msgspec_write;

static PyObject *
use_json(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *parse, *scan, *write;
    if (!PyArg_ParseTuple(args, "OOO", &parse, &scan, &write))
        return NULL;
    /* Earlier ones are not released, since another thread may be calling them. */
    msgspec_parse = parse == Py_None ? NULL : Py_NewRef(parse);
    msgspec_write = write == Py_None ? NULL : Py_NewRef(write);
    stdlib_scan = Py_NewRef(scan);
    Py_RETURN_NONE;
}

/* Whether brackets outside strings nest deeper than `room`. Up to the first fault of a text, this
 * sees what a parser would, so that a deep text cannot overflow the parser's stack. */
static int
is_too_deep(const char *at, const char *end, Py_ssize_t room)
{
    unsigned in_string = 0, escaped = 0; /* What the blocks so far leave for the next one. */
    const char *searched = at;            /* How far a long string has been searched. */
    char last[2 * BLOCK] = {0};
    for (; at < end; at += 2 * BLOCK) {
        const char *text = end - at < 2 * BLOCK ? memcpy(last, at, end - at) : at;
        Block first = load_block(text), second = load_block(text + BLOCK);
        unsigned quotes = equal(first, '"') | equal(second, '"') << BLOCK;
        if (in_string && !quotes && at >= searched && end - at > 4 * BLOCK) {
            /* A long string: skip to the backslashes, if any, that stand before its next quote. */
            const char *next = searched = find(at + 2 * BLOCK, end, '"');
            while (next > at && next[-1] == '\\')
                next--;
            if (next >= at + 2 * BLOCK) {
                at = next - 2 * BLOCK;
                escaped = 0;
                continue;
            }
        }
        unsigned slashes = (equal(first, '\\') | equal(second, '\\') << BLOCK) & ~escaped;
        /* Where backslashes stand together, each one that escapes hides the next. */
        for (unsigned pairs; (pairs = slashes & slashes >> 1);)
            slashes &= ~(2u << lowest_bit(pairs));
        quotes &= ~(slashes << 1 | escaped);
        escaped = slashes >> 31;
        if (in_string && !quotes)
            continue;
        unsigned inside = quotes; /* Each bit becomes the parity of the quotes up to it. */
        for (int shift = 1; shift < 32; shift *= 2)
            inside ^= inside << shift;
        inside ^= in_string;
        in_string = 0 - (inside >> 31);
        unsigned opening = (either(first, '[', '{') | either(second, '[', '{') << BLOCK) & ~inside;
        unsigned closing = (either(first, ']', '}') | either(second, ']', '}') << BLOCK) & ~inside;
        for (unsigned brackets = opening | closing; brackets; brackets &= brackets - 1)
            if ((room += opening >> lowest_bit(brackets) & 1 ? -1 : 1) < 0)
                return 1;
    }
    return 0;
}

static PyObject *
scan_whole(PyObject *data)
{
    PyObject *text = PyUnicode_CheckExact(data) ? Py_NewRef(data)
                                                : PyUnicode_FromEncodedObject(data, NULL, NULL);
    PyObject *found = text ? PyObject_CallFunction(stdlib_scan, "Oi", text, 0) : NULL;
    PyObject *value = NULL;
    if (found) { /* The value, and where it ended. */
        Py_ssize_t at = PyLong_AsSsize_t(AT(found, 1)), size = PyUnicode_GET_LENGTH(text);
        while (at < size && PyUnicode_READ_CHAR(text, at) == '\n')
            at++;
        value = at == size ? Py_NewRef(AT(found, 0)) : NULL;
    }
    Py_XDECREF(text);
    Py_XDECREF(found);
    return value;
}

/* NULL, with or without an exception, leaves the text to the twin. */
static inline PyObject *
parse(PyObject *data, Py_ssize_t max_depth)
{
    const char *text;
    Py_ssize_t size;
    if (PyBytes_CheckExact(data)) {
        text = PyBytes_AS_STRING(data);
        size = PyBytes_GET_SIZE(data);
    }
    else if (!PyUnicode_CheckExact(data) || !(text = PyUnicode_AsUTF8AndSize(data, &size)))
        return NULL;
    /* A level takes two brackets, so a short text that is too deep is not JSON either. */
    if ((size / 2 > max_depth || size > MOST_LEVELS) && is_too_deep(text, text + size, max_depth))
        return NULL;
    if (msgspec_parse)
        return PyObject_Vectorcall(msgspec_parse, &data, 1, NULL);
    return stdlib_scan ? scan_whole(data) : NULL;
}

static PyObject *loads(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
static Front loads_front = {
    .method = {"loads", (PyCFunction)(void (*)(void))loads, METH_FASTCALL | METH_KEYWORDS, NULL},
};

static PyObject *
loads(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    Py_ssize_t max_depth = depth_argument(&loads_front, args, count, names);
    PyObject *value = max_depth < 0 ? NULL : parse(args[0], max_depth);
    if (value == NULL && give_way())
        return PyObject_Vectorcall(loads_front.twin, args, count, names);
    return value;
}

static PyObject *
make_loads(PyObject *module, PyObject *args)
{
    return make_front(&loads_front, module, args);
}

/* The scanner's parse_float. Its error goes no further than loads. */
static PyObject *
finite_float(PyObject *Py_UNUSED(module), PyObject *text)
{
    PyObject *number = PyFloat_FromString(text);
    if (number && !isfinite(PyFloat_AS_DOUBLE(number)))
        Py_SETREF(number, unsure());
    return number;
}
