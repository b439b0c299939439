/* bytes.decode("utf-8", "replace"), for short texts.
 *
 * Python's decoder starts with an ASCII string, and copies it into a wider one as it meets wider
 * characters. This finds the length and the width first, and allocates once.
 */

static inline PyObject *
ascii_text(const char *bytes, Py_ssize_t size)
{
    if (size == 1)
        return PyUnicode_FromOrdinal(*bytes); /* Python has these ready. */
    PyObject *text = PyUnicode_New(size, 0x7F);
    if (text)
        memcpy(PyUnicode_1BYTE_DATA(text), bytes, size);
    return text;
}

#define FOLLOWS(byte) (((byte) & 0xC0) == 0x80)

/* Store the characters in `data`, whose `length` counts the bytes that follow no other.
 * Returns whether the bytes are UTF-8 (RFC 3629, section 4). */
static inline Py_ALWAYS_INLINE int
fill_text(int kind, void *data, Py_ssize_t length, const unsigned char *at,
          const unsigned char *end)
{
    for (Py_ssize_t index = 0; at < end; index++) {
        /* Copy a block as if it were ASCII, and keep the part that was. */
        if (*at < 0x80 && length - index >= BLOCK) {
            unsigned char block[BLOCK];
            memcpy(block, at, BLOCK);
            for (int i = 0; i < BLOCK; i++)
                PyUnicode_WRITE(kind, data, index + i, block[i]);
            int plain = lowest_bit(not_ascii(load_block((const char *)at)) | 1 << (BLOCK - 1));
            at += plain;
            index += plain;
        }
        Py_UCS4 code = *at++;
        if (code >= 0xF0) {
            if (end - at < 3 || !FOLLOWS(at[0]) || !FOLLOWS(at[1]) || !FOLLOWS(at[2]))
                return 0;
            code = (code & 0x0F) << 18 | (at[0] & 0x3F) << 12 | (at[1] & 0x3F) << 6 |
                   (at[2] & 0x3F);
            if (code < 0x10000 || code > 0x10FFFF)
                return 0;
            at += 3;
        }
        else if (code >= 0xE0) {
            if (end - at < 2 || !FOLLOWS(at[0]) || !FOLLOWS(at[1]))
                return 0;
            code = (code & 0x0F) << 12 | (at[0] & 0x3F) << 6 | (at[1] & 0x3F);
            if (code < 0x800 || (code >= 0xD800 && code <= 0xDFFF))
                return 0;
            at += 2;
        }
        else if (code >= 0x80) {
            if (code < 0xC2 || at == end || !FOLLOWS(at[0]))
                return 0;
            code = (code & 0x1F) << 6 | (*at++ & 0x3F);
        }
        PyUnicode_WRITE(kind, data, index, code);
    }
    return 1;
}

static PyObject *
utf8_text(const char *bytes, Py_ssize_t size)
{
    /* In a long text the copies cost little, and Python skips runs of ASCII by the word. */
    if (size > 1024)
        return PyUnicode_DecodeUTF8(bytes, size, "replace");
    Py_ssize_t length = size;
    unsigned wide = 0, over_latin1 = 0, over_bmp = 0;
    char last[BLOCK] = {0};
    for (Py_ssize_t at = 0; at < size; at += BLOCK) {
        Py_ssize_t rest = size - at;
        Block block = load_block(rest < BLOCK ? memcpy(last, bytes + at, rest) : bytes + at);
        unsigned high = not_ascii(block);
        if (high) {
            wide = 1;
            length -= count_bits(high & ~at_least(block, 0xC0));
            over_latin1 |= at_least(block, 0xC4);
            over_bmp |= at_least(block, 0xF0);
        }
    }
    if (!wide)
        return ascii_text(bytes, size);
    PyObject *text = PyUnicode_New(length, over_bmp ? 0x10FFFF : over_latin1 ? 0xFFFF : 0xFF);
    if (text == NULL)
        return NULL;
    const unsigned char *at = (const unsigned char *)bytes, *end = at + size;
    void *data = PyUnicode_DATA(text);
    if (over_bmp      ? fill_text(PyUnicode_4BYTE_KIND, data, length, at, end)
        : over_latin1 ? fill_text(PyUnicode_2BYTE_KIND, data, length, at, end)
                      : fill_text(PyUnicode_1BYTE_KIND, data, length, at, end))
        return text;
    Py_DECREF(text);
    return PyUnicode_DecodeUTF8(bytes, size, "replace");
}
