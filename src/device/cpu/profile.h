// Where the time goes: each kernel's time and rates, by operand shapes, against what the machine can do.
#pragma once

#include "device/cpu/cpu.h"

typedef struct profile profile;

// Free it with td_free. Recording allocates nothing.
profile *profile_create(failure *f);

void profile_record(profile *p, const cpu *machine, const launch *l, double seconds);

// Measures the machine's limits on `threads`, and returns a table that the caller frees.
char *profile_report(failure *f, profile *p, const cpu *machine, pool *threads);
