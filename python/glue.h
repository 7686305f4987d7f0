// What the extension module has beside the library's own functions.
#pragma once

#include "treadle/treadle.h"

// The calling thread's context, made at its first use and destroyed when the thread ends.
td_context *thread_context(void);

// Gives the calling thread a new context with this many threads. The old one must be idle.
void replace_context(int threads);

// A loan into a DLPack capsule, and out of one. Capsules are Python objects, so both need the GIL.
void *pack_capsule(td_dlpack *lent);
td_dlpack *unpack_capsule(void *capsule);
