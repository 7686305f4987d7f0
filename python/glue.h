// What the extension module has beside the library's own functions.
#pragma once

#include "treadle/treadle.h"

// The calling thread's context, made at its first use and destroyed when the thread ends.
td_context *thread_context(void);

// Gives the calling thread a new context with this many threads, on that device. The old one must be idle.
void replace_context(int threads, const char *device);

// A context like the calling thread's, for an object whose plans must outlive that one.
td_context *new_context(void);
void destroy_context(void *c);

// Makes `c` the calling thread's context, and returns the one that was.
td_context *exchange_context(void *c);

// Between these two, on the main thread, Ctrl-C cancels the context before it goes on to Python's handler.
// The context has then failed with TD_CANCELLED.
void cancel_at_interrupt(void);
void restore_interrupt(void);

// A loan into a DLPack capsule, and out of one. Capsules are Python objects, so both need the GIL.
void *pack_capsule(td_dlpack *lent);
td_dlpack *unpack_capsule(void *capsule);

// From a tuple of messages, a list: their td_messages as one `bytes`, and then the strings that those borrow.
// `split` makes (role, content, fields), each a string or None, of any but the plainest. It needs the GIL.
void *pack_messages(void *messages, void *split);
