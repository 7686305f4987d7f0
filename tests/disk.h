// For tests that touch the disk: a working folder of their own, and failing each write in turn.
#pragma once

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "support.h"

// A CONTEXT_TEST that runs inside a new, empty folder, which is removed afterwards.
#define DISK_TEST(test)                                                                                      \
    cmocka_unit_test_setup_teardown(test, enter_folder_with_context, leave_folder_with_context)

// The same with no context, for assert_survives_failed_allocations.
#define FOLDER_TEST(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

static inline int enter_folder(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    char name[] = "treadle-test-XXXXXX";
    return chdir(temporary ? temporary : "/tmp") == 0 && mkdtemp(name) && chdir(name) == 0 ? 0 : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline int leave_folder(void **state) {
    (void)state;
    char folder[4096];
    if (!getcwd(folder, sizeof folder) || !strstr(path_name(folder), "treadle-test-") || chdir("..") != 0)
        return -1;
    return nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static inline int enter_folder_with_context(void **state) {
    return enter_folder(state) || open_context(state) ? -1 : 0;
}

static inline int leave_folder_with_context(void **state) {
    return close_context(state) | leave_folder(state);
}

// These two use stdio, so that they are independent of what is tested.

static inline void put_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

// Up to 64 kB of a file, valid until the next call; "(missing)" if there is none. `size` may be NULL.
static inline const char *content_of(const char *path, size_t *size) {
    static char text[(1 << 16) + 1];
    FILE *file = fopen(path, "rb");
    if (!file) return "(missing)";
    size_t count = fread(text, 1, sizeof text - 1, file);
    text[count] = '\0';
    fclose(file);
    if (size) *size = count;
    return text;
}

static inline void put_text_file(const char *path, const char *text) {
    put_file(path, text, strlen(text));
}

// A folder's names in byte order, with spaces between, valid until the next call.
static inline const char *listing_of(const char *folder) {
    static char text[4096];
    names list = folder_list(&(failure){0}, folder);
    size_t length = 0;
    text[0] = '\0';
    for (size_t i = 0; i < list.count && length < sizeof text; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s", i ? " " : "", list.items[i]);
    names_free(&list);
    return text;
}

static inline int fail_when_spent(void *allowance) {
    return (*(int64_t *)allowance)-- == 0 ? ENOSPC : 0;
}

// Runs `work` with the first change to the disk failing, then the second, and so on until it gets through.
// Each failure must be reported with its cause. `check` looks at the disk after every run.
static inline void assert_survives_failed_writes(td_context *c, void (*work)(td_context *c, void *user),
                                                 void (*check)(td_context *c, bool succeeded, void *user),
                                                 void *user) {
    for (int64_t allowed = 0;; allowed++) {
        int64_t allowance = allowed;
        output_set_hook(fail_when_spent, &allowance);
        work(c, user);
        output_set_hook(NULL, NULL);
        bool succeeded = allowance >= 0;
        assert_int_equal(td_error(c), succeeded ? TD_OK : TD_ERROR_FILE);
        if (!succeeded) assert_refused(c, "No space left on device");
        check(c, succeeded, user);
        assert_true(allowed > 0 || !succeeded);
        if (succeeded) return;
    }
}
