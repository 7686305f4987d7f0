// MODEL and TOKENIZER arguments, either of which may be an adapter that stands on a base.
#include <string.h>
#include <sys/stat.h>

#include "cli.h"
#include "treadle/adapter.h"

found_model find_with_base(td_context *c, const char *name, const char *base) {
    found_model found = {find_model(c, name, NEED_MODEL)};
    char *recorded = td_adapter_base(c, found.path.text);
    if (recorded) {
        found.base = find_model(c, base ? base : recorded, NEED_MODEL);
        found.has_base = base || strcmp(found.base.text, recorded) != 0;
    }
    td_free(recorded);
    return found;
}

path_text find_tokenizer(td_context *c, const char *name, const char *base) {
    path_text path = find_model(c, name, NEED_TOKENIZER);
    struct stat status;
    if (stat(path_format("%s/tokenizer.json", path.text).text, &status) == 0) return path;
    char *recorded = td_adapter_base(c, path.text);
    if (recorded) path = find_model(c, base ? base : recorded, NEED_TOKENIZER);
    td_free(recorded);
    return path;
}

td_model *load_model(td_context *c, const char *name, const char *base) {
    found_model found = find_with_base(c, name, base);
    return td_model_load(c, found.path.text,
                         (td_model_load_options){.base = found.has_base ? found.base.text : NULL});
}
