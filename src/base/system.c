// Cores, memory and clocks, from Linux.
#include "base/system.h"

#include <limits.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"

enum { UNKNOWN = -1 };

// The number in word `word`, from 0, of the first line of folder/name that starts with `prefix`.
static int64_t read_number(const char *folder, const char *name, const char *prefix, int word) {
    char line[PATH_MAX + 64];
    snprintf(line, sizeof line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    if (!file) return UNKNOWN;
    int64_t number = UNKNOWN;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, prefix, strlen(prefix)) != 0) continue;
        char *start = line, *end;
        for (int i = 0; i < word; i++) {
            start += strspn(start, " ");
            start += strcspn(start, " ");
        }
        int64_t parsed = strtoll(start, &end, 10);
        if (end != start) number = parsed;
        break;
    }
    fclose(file);
    return number;
}

// The least `limit` of this process's cgroups and their ancestors, in version 2's hierarchy and in
// version 1's for `controller`.
static int64_t least_over_cgroups(const char *controller, int64_t (*limit)(const char *folder)) {
    int64_t least = INT64_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return least;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    while (fgets(line, sizeof line, file)) { // number:controllers:path
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path || (*controllers && !strstr(controllers, controller))) continue;
        snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", controllers, path);
        while (strlen(folder) >= strlen("/sys/fs/cgroup")) {
            least = smaller(least, limit(folder));
            *strrchr(folder, '/') = '\0';
        }
    }
    fclose(file);
    return least;
}

static int64_t quota_cores(const char *folder) {
    int64_t quota =
        larger(read_number(folder, "cpu.max", "", 0), read_number(folder, "cpu.cfs_quota_us", "", 0));
    int64_t period =
        larger(read_number(folder, "cpu.max", "", 1), read_number(folder, "cpu.cfs_period_us", "", 0));
    return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

int system_cores(void) {
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                        : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)larger(1, smaller(cores, least_over_cgroups("cpu", quota_cores)));
}

// Version 1 counts the cgroups below this one only under a name of its own.
static int64_t cached_bytes(const char *folder, const char *name, const char *total_name) {
    return larger(read_number(folder, "memory.stat", name, 1),
                  read_number(folder, "memory.stat", total_name, 1));
}

// Cached files count as used, but give way when the memory is needed.
static int64_t memory_below_limit(const char *folder) {
    int64_t limit =
        larger(read_number(folder, "memory.max", "", 0), read_number(folder, "memory.limit_in_bytes", "", 0));
    if (limit == UNKNOWN) return INT64_MAX;
    int64_t used = larger(read_number(folder, "memory.current", "", 0),
                          read_number(folder, "memory.usage_in_bytes", "", 0));
    int64_t cached = cached_bytes(folder, "inactive_file ", "total_inactive_file ") +
                     cached_bytes(folder, "active_file ", "total_active_file ");
    return larger(0, limit - larger(0, used - cached));
}

int64_t system_available_memory(void) {
    int64_t kibibytes = read_number("/proc", "meminfo", "MemAvailable:", 1);
    return smaller(kibibytes == UNKNOWN ? INT64_MAX : kibibytes * 1024,
                   least_over_cgroups("memory", memory_below_limit));
}

int64_t system_cache_size(void) {
    int64_t kibibytes = read_number("/sys/devices/system/cpu/cpu0/cache/index2", "size", "", 0);
    return clamped(kibibytes == UNKNOWN ? 512 : kibibytes, 256, 2048) * 1024;
}

bool system_allow_amx(void) {
#ifdef __x86_64__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

double system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void system_return_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
