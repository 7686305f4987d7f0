// What the operating system says of this machine and this process's share of it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The cores that this process's affinity and its cgroups' quotas allow; at least 1.
int system_cores(void);

// Bytes that could still be used without swapping or passing a cgroup's limit.
int64_t system_available_memory(void);

// Bytes of one core's second-level cache.
int64_t system_cache_size(void);

// Asks for the use of Intel's matrix registers, which Linux grants only on request.
bool system_allow_amx(void);

// Seconds on a clock that never steps.
double system_seconds(void);

// Hands the system what the C library has kept of many small blocks that were freed, such as json-c's.
void system_return_memory(void);
