// The whole of a context's use of a GPU, of which host functions see the `gpu`.
#pragma once

#include "base/memory.h"
#include "device/gpu/card.h"

enum { FAULT_VALUES = 3, MOST_NOTICES = 8 };

typedef struct scratch_piece {
    void *buffer;
    size_t bytes;
} scratch_piece;

typedef struct gpu_session {
    gpu gpu;

    scratch_piece scratch;
    size_t scratch_wanted;      // the most that the launch in hand has used
    int scratch_moves;          // how often it has been replaced
    LIST(scratch_piece) extras; // beyond what was rehearsed; they end with the launch

    void *fault;               // int64_t: a message's number from 1, and its values
    LIST(char *) messages;     // by that number
    bool may_have_faulted;     // whether a kernel that can report one was queued since the host last looked
    int64_t reads, bytes_read; // of tensors' values, by the host

    int64_t waits; // calls of gpu_read_now

    const char *notices[MOST_NOTICES];
    int notice_count, notices_given;

    bool profiles;
    double seconds[KERNEL_COUNT];
    int64_t runs[KERNEL_COUNT];
} gpu_session;

// Turns a kernel's report, if there is one, into the failure. It waits for the queue.
void gpu_collect_fault(gpu_session *s, failure *f);
