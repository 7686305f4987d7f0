// Putting a kernel's source together, and compiling each source once.
#include "device/gpu/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/builder.h"
#include "base/file.h"
#include "device/gpu/card.h"
#include "device/walk.h"
#include "expr/formula.h"
#include "expr/routine.h"

typedef struct assembly {
    failure *failure;
    text_builder text;
    LIST(const embedded_file *) included;
} assembly;

// The host's constants that kernels use too.
// clang-format off
#define CONSTANTS(X)                                                                                         \
    X(GROUP_THREADS) X(TD_MAX_RANK) X(WALK_OPERANDS) X(WALK_PLAIN) X(WALK_INDEXED) X(WALK_INDICES)           \
    X(INSTRUCTION_INPUT) X(INSTRUCTION_CAST) X(BORDER_CLAMP) X(BORDER_ZERO) X(BORDER_WRAP)                   \
    X(RANDOM_NORMAL) X(RANDOM_INTEGERS) X(RANDOM_MASK) X(REDUCE_ABSOLUTE_SUM) X(REDUCE_DEVIATIONS)           \
    X(REDUCE_PRODUCT) X(REDUCE_MAX) X(REDUCE_ARGMAX) X(UPDATE_RATE) X(UPDATE_GRADIENT_FACTOR) X(UPDATE_STEP)
// clang-format on

static void define_constants(assembly *a) {
#define DEFINE(name) text_print(a->failure, &a->text, "#define %s %d\n", #name, name);
    CONSTANTS(DEFINE)
    for (td_dtype dtype = 0; dtype_is_valid(dtype); dtype++) {
        text_print(a->failure, &a->text, "#define TD_");
        for (const char *at = td_dtype_name(dtype); *at; at++)
            text_print(a->failure, &a->text, "%c", *at >= 'a' ? *at - 'a' + 'A' : *at);
        text_print(a->failure, &a->text, " %d\n", dtype);
    }
}

static void append_lines(assembly *a, const char *file, const char *text);

// Folders do not count, so a header can name another as the host's compiler needs it to.
static void include(assembly *a, const char *path, size_t length) {
    const char *slash = memrchr(path, '/', length), *name = slash ? slash + 1 : path;
    length -= (size_t)(name - path);
    const embedded_file *file = embedded_files;
    while (file->name && (strncmp(file->name, name, length) != 0 || file->name[length]))
        file++;
    if (!file->name) fail(a->failure, TD_ERROR_STATE, "no GPU source is named %.*s", (int)length, name);
    for (size_t i = 0; i < a->included.count; i++)
        if (a->included.items[i] == file) return;
    if (file->name && LIST_PUSH(a->failure, a->included, file)) append_lines(a, file->name, file->text);
}

// So that a compiler's messages name the file.
static void mark_line(assembly *a, const char *file, int line) {
    text_print(a->failure, &a->text, "\n#line %d \"%s\"\n", line, file);
}

static void append_lines(assembly *a, const char *file, const char *text) {
    static const char directive[] = "#include \"", guard[] = "#pragma once", for_host[] = "#include <";
    mark_line(a, file, 1);
    for (int line = 1; *text; line++) {
        size_t length = strcspn(text, "\n");
        if (strncmp(text, directive, strlen(directive)) == 0) {
            include(a, text + strlen(directive), strcspn(text + strlen(directive), "\"\n"));
            mark_line(a, file, line + 1);
        } else {
            if (strncmp(text, guard, strlen(guard)) != 0 && strncmp(text, for_host, strlen(for_host)) != 0)
                text_add(a->failure, &a->text, text, length);
            text_add(a->failure, &a->text, "\n", 1);
        }
        text += length + (text[length] != '\0');
    }
}

char *source_assemble(failure *f, const char *prelude, const char *text) {
    assembly a = {f};
    define_constants(&a);
    include(&a, prelude, strlen(prelude));
    include(&a, "prelude.cl", strlen("prelude.cl"));
    append_lines(&a, "printed", text);
    td_free(a.included.items);
    return text_finish(f, &a.text);
}

void source_with_defines(char *text, const char *file, char *words) {
    source s = {text, 0, SOURCE_CALL_BYTES};
    for (char *rest, *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        int length = (int)strcspn(word, "=");
        source_append(&s, "#define %.*s %s\n", length, word, word[length] ? word + length + 1 : "1");
    }
    source_append(&s, "#include \"%s.cl\"\n", file);
}

static void save_if_asked(failure *f, const char *label, const char *text) {
    const char *folder = getenv("TREADLE_GPU_SOURCES");
    if (!folder || !*folder || !folder_make(f, folder)) return;
    char *path = allocate_text(f, "%s/%s-%016llx.cl", folder, label,
                               (unsigned long long)XXH3_64bits(text, strlen(text)));
    if (path) file_write(f, path, text, strlen(text));
    td_free(path);
}

typedef struct module {
    void *handle;
} module;

static void *compiled(gpu *g, const char *label, const char *text) {
    card *c = card_of(g);
    module *m = gpu_remembered(g, text, strlen(text), sizeof *m);
    if (!m || m->handle) return m ? m->handle : NULL;
    save_if_asked(g->failure, label, text);
    char *whole = source_assemble(g->failure, c->driver->prelude, text);
    if (whole) m->handle = c->driver->compile(c, g->failure, label, whole);
    td_free(whole);
    return m->handle;
}

static gpu_kernel *find(gpu *g, const char *label, const char *text, const char *name) {
    struct {
        void *module;
        uint64_t name;
    } key = {compiled(g, label, text), XXH3_64bits(name, strlen(name))};
    gpu_kernel *k = key.module ? gpu_remembered(g, &key, sizeof key, sizeof *k) : NULL;
    if (k && !k->handle) {
        snprintf(k->name, sizeof k->name, "%s", name);
        k->handle = card_of(g)->driver->find(g->failure, key.module, name);
    }
    return k && k->handle ? k : NULL;
}

gpu_kernel *gpu_kernel_printed(gpu *g, const char *text, const char *name) {
    return find(g, name, text, name);
}

gpu_kernel *gpu_kernel_in(gpu *g, const char *file, const char *name, const char *defines, ...) {
    char words[SOURCE_DEFINES_BYTES] = "", text[SOURCE_CALL_BYTES];
    va_list arguments;
    va_start(arguments, defines);
    if (defines) vsnprintf(words, sizeof words, defines, arguments);
    va_end(arguments);

    source_with_defines(text, file, words);
    return find(g, file, text, name);
}
