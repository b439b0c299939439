/* The tables that describe typed models. jsonrpc/_tables.py makes them, as named tuples, and says
 * what each member means; the names here are their positions. */

#define AT PyTuple_GET_ITEM

enum { SLOT_PLACE, SLOT_REQUIRED, SLOT_DEFAULT, SLOT_FACTORY, SLOT_CONVERTER };
enum { BUILD_INIT, BUILD_SLOTS, BUILD_POSITIONAL, BUILD_KEYWORDS };

enum { SHAPE_PLAIN, SHAPE_KIND, SHAPE_OF, SHAPE_MORE };
enum { SCALAR, WHOLE, CHOICE, LIST, TUPLE, OBJECT, RECORD, UNION, CALL };
enum { UNION_TAG_KEY, UNION_TAGGED, UNION_UNKNOWN };
enum { MEMBER_ARGUMENT, MEMBER_SHAPE, MEMBER_NULL_IS_DEFAULT, MEMBER_FORGIVING, MEMBER_PLACE };
enum { READING_CLASS, READING_BUILD, READING_MEMBERS, READING_TAG_KEY, READING_TAG, READING_EXTRA,
       READING_RESHAPE, READING_PLAIN };

enum { OUTPUT_PLACE, OUTPUT_KEY, OUTPUT_PREFIX, OUTPUT_ABSENT, OUTPUT_OMITTED, OUTPUT_QUIET,
       OUTPUT_CONVERT, OUTPUT_NAME };
enum { WRITING_OUTPUTS, WRITING_TAG, WRITING_HEAD, WRITING_EXTRA, WRITING_FINISH };

/* Three dicts by class, which make an entry when it is first asked for, and never drop one. */
static PyObject *builds, *readings, *writers;
static PyTypeObject *model_class;

static PyObject *
use_tables(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *model, *build, *read, *write;
    PyTypeObject *dict = &PyDict_Type;
    if (!PyArg_ParseTuple(args, "O!O!O!O!", &PyType_Type, &model, dict, &build, dict, &read, dict,
                          &write))
        return NULL;
    builds = Py_NewRef(build);
    readings = Py_NewRef(read);
    writers = Py_NewRef(write);
    model_class = (PyTypeObject *)Py_NewRef(model);
    Py_RETURN_NONE;
}

/* A borrowed reference to an entry of one of the three. */
static inline PyObject *
table_of(PyObject *tables, void *class)
{
    PyObject *table = PyDict_GetItemWithError(tables, class);
    if (table == NULL && !PyErr_Occurred()) {
        table = PyObject_GetItem(tables, class);
        Py_XDECREF(table);
    }
    return table;
}

/* Where an instance keeps the slot that a member descriptor of its class stands for. */
static inline PyObject **
slot_of(PyObject *instance, PyObject *place)
{
    return (PyObject **)((char *)instance + ((PyMemberDescrObject *)place)->d_member->offset);
}

/* The value of a field, whose `place` is a member descriptor or a name. */
static inline PyObject *
field_of(PyObject *instance, PyObject *place)
{
    if (PyUnicode_CheckExact(place))
        return PyObject_GetAttr(instance, place);
    PyObject *value;
    Py_BEGIN_CRITICAL_SECTION(instance);
    value = Py_XNewRef(*slot_of(instance, place));
    Py_END_CRITICAL_SECTION();
    return value ? value : PyObject_GetAttr(instance, PyDescr_NAME(place)); /* It raises. */
}
