// A context for each Python thread, DLPack's capsules, and the messages of a conversation.
#include <Python.h>

#include "glue.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static pthread_key_t context_key;

void destroy_context(void *c) {
    td_context_destroy(c);
}

__attribute__((constructor)) static void create_context_key(void) {
    pthread_key_create(&context_key, destroy_context);
}

td_context *thread_context(void) {
    if (!pthread_getspecific(context_key)) replace_context(0, NULL);
    return pthread_getspecific(context_key);
}

void replace_context(int threads, const char *device) {
    td_context *old = pthread_getspecific(context_key);
    td_context *c = td_context_create((td_context_options){.threads = threads, .device = device});
    if (old && td_error(c)) {
        td_fail(old, td_error(c), "%s", td_error_message(c));
        td_context_destroy(c);
        return;
    }
    if (old) td_set_tracking(c, td_set_tracking(old, true));
    pthread_setspecific(context_key, c);
    td_context_destroy(old);
}

td_context *new_context(void) {
    td_context *own = thread_context();
    return td_context_create((td_context_options){td_context_threads(own), td_context_device(own)});
}

td_context *exchange_context(void *c) {
    td_context *old = thread_context();
    pthread_setspecific(context_key, c);
    return old;
}

static _Thread_local bool is_watching;
static td_context *watched;
static struct sigaction pythons_action;
static volatile sig_atomic_t was_interrupted;

static void on_interrupt(int number) {
    was_interrupted = true;
    td_cancel(watched);
    pythons_action.sa_handler(number);
}

void cancel_at_interrupt(void) {
    if (gettid() != getpid() || sigaction(SIGINT, NULL, &pythons_action) != 0) return;
    struct sigaction ours = pythons_action;
    if (ours.sa_handler == SIG_DFL || ours.sa_handler == SIG_IGN || (ours.sa_flags & SA_SIGINFO)) return;
    watched = thread_context();
    was_interrupted = false;
    ours.sa_handler = on_interrupt;
    is_watching = sigaction(SIGINT, &ours, NULL) == 0;
}

// A cancellation that came too late for the call would stop the next one, so an op takes it up here.
void restore_interrupt(void) {
    if (!is_watching) return;
    is_watching = false;
    sigaction(SIGINT, &pythons_action, NULL);
    if (!was_interrupted) return;
    td_scope scope = td_scope_begin(watched);
    td_zeros(watched, TD_F32, TD_SHAPE(1));
    td_scope_end(watched, scope);
}

// A borrower renames the capsule when it takes the loan over.
static const char fresh[] = "dltensor_versioned", used[] = "used_dltensor_versioned";

static void end_untaken_loan(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, fresh)) return;
    td_dlpack *lent = PyCapsule_GetPointer(capsule, fresh);
    lent->deleter(lent);
}

void *pack_capsule(td_dlpack *lent) {
    PyObject *capsule = PyCapsule_New(lent, fresh, end_untaken_loan);
    if (!capsule) lent->deleter(lent);
    return capsule;
}

td_dlpack *unpack_capsule(void *capsule) {
    if (!PyCapsule_IsValid(capsule, fresh)) {
        PyErr_SetString(PyExc_BufferError, "from_dlpack: the lender did not give an unused DLPack 1 capsule");
        return NULL;
    }
    td_dlpack *lent = PyCapsule_GetPointer(capsule, fresh);
    PyCapsule_SetName(capsule, used);
    return lent;
}

// NULL for None.
static const char *borrow_text(PyObject *text, PyObject *kept, size_t *length) {
    Py_ssize_t size = 0;
    bool is_kept = text != Py_None && !PyErr_Occurred() && PyList_Append(kept, text) == 0;
    const char *bytes = is_kept ? PyUnicode_AsUTF8AndSize(text, &size) : NULL;
    *length = (size_t)size;
    return bytes;
}

static td_message borrow_message(PyObject *role, PyObject *content, PyObject *fields, PyObject *kept) {
    td_message message = {0};
    size_t length;
    message.fields = borrow_text(fields, kept, &length);
    message.content = borrow_text(content, kept, &message.length);
    message.role = borrow_text(role, kept, &length);
    if (message.role && strlen(message.role) < length)
        PyErr_Format(PyExc_ValueError, "%.80R holds a NUL character", role);
    return message;
}

// The value of a dictionary's next entry, if that is a string under this key.
static PyObject *next_string(PyObject *dictionary, Py_ssize_t *position, const char *name) {
    PyObject *key, *value;
    bool found = PyDict_Next(dictionary, position, &key, &value) && PyUnicode_CheckExact(key) &&
                 PyUnicode_CheckExact(value) && PyUnicode_CompareWithASCIIString(key, name) == 0;
    return found ? value : NULL;
}

static td_message pack_message(PyObject *message, PyObject *split, PyObject *kept) {
    Py_ssize_t position = 0;
    bool is_pair = PyDict_CheckExact(message) && PyDict_Size(message) == 2;
    PyObject *role = is_pair ? next_string(message, &position, "role") : NULL;
    PyObject *content = role ? next_string(message, &position, "content") : NULL, *fields;
    if (content) return borrow_message(role, content, Py_None, kept);

    td_message packed = {0};
    PyObject *parts = PyObject_CallFunctionObjArgs(split, message, NULL);
    if (parts && PyArg_UnpackTuple(parts, "split", 3, 3, &role, &content, &fields))
        packed = borrow_message(role, content, fields, kept);
    Py_DecRef(parts);
    return packed;
}

void *pack_messages(void *messages, void *split) {
    Py_ssize_t count = PyTuple_Size(messages);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(td_message));
    PyObject *kept = bytes ? Py_BuildValue("[N]", bytes) : NULL;
    td_message *packed = kept ? (td_message *)PyBytes_AsString(bytes) : NULL;
    for (Py_ssize_t i = 0; packed && i < count && !PyErr_Occurred(); i++)
        packed[i] = pack_message(PyTuple_GetItem(messages, i), split, kept);
    if (!PyErr_Occurred()) return kept;
    Py_DecRef(kept);
    return NULL;
}
