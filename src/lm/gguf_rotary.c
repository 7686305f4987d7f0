// Rotary embedding in a GGUF file. Linear scaling and the usual YaRN have keys. Any other scaling is a tensor
// of each pair's divisor, which llama.cpp reads for its "llama" architecture only.
#include <math.h>
#include <string.h>

#include "lm/gguf.h"
#include "nn/block.h"
#include "nn/rotation.h"

// DeepSeek's mscale is stored times this.
#define LOG_MULTIPLIER_UNIT 0.1

// What the turned columns are multiplied by before "attn_factor".
static double usual_magnitude(const td_rotary_scaling *s) {
    return rotation_magnitude(&(td_rotary_scaling){.kind = s->kind, .factor = s->factor});
}

static void read_divisors(td_context *c, const td_tensor_file *file, td_block_options *o) {
    td_rotary_scaling *s = &o->rotary_scaling;
    int64_t pairs = block_rotation(o).width / 2;
    if (s->kind == TD_SCALING_YARN || pairs > TD_MAX_LISTED_PAIRS)
        td_fail(c, TD_ERROR_UNSUPPORTED,
                "%s: Treadle takes no \"" GGUF_DIVISORS_NAME "\" with YaRN, or for over %d pairs", file->path,
                TD_MAX_LISTED_PAIRS);
    const td_tensor_entry *entry = td_tensor_file_find(file, GGUF_DIVISORS_NAME);
    if (!stored_encoding(entry))
        td_fail(c, TD_ERROR_FORMAT, "%s: \"" GGUF_DIVISORS_NAME "\" is %s, where it should be f32",
                file->path, entry->dtype_name);
    td_scope scope = td_scope_begin(c);
    td_tensor *stored = td_empty(c, TD_F32, TD_SHAPE(pairs));
    const float *divisors = td_const_data(c, td_tensor_file_read_into(c, stored, file, GGUF_DIVISORS_NAME));
    float factor = (float)OR_DEFAULT(s->factor, 1);
    *s = (td_rotary_scaling){.kind = TD_SCALING_LISTED};
    for (int64_t pair = 0; divisors && pair < pairs; pair++)
        s->divisors[pair] = factor * divisors[pair];
    td_scope_end(c, scope);
}

void gguf_read_rotary(td_context *c, const td_tensor_file *file, const char *architecture,
                      td_model_config *config) {
#define ROPE(key) gguf_find(&c->failure, &file->gguf, "%s.rope." key, architecture)
    td_block_options *o = &config->block;
    td_rotary_scaling *s = &o->rotary_scaling;
    o->rotary_base = gguf_number_or(ROPE("freq_base"), DEFAULT_ROTARY_BASE);
    const char *type = gguf_text_or(ROPE("scaling.type"), "linear");
    double factor = gguf_number_or(ROPE("scaling.factor"), gguf_number_or(ROPE("scale_linear"), 0));
    bool latent = block_styles[o->family].latent;
    if (strcmp(type, "yarn") == 0) {
        *s = (td_rotary_scaling){
            .kind = TD_SCALING_YARN,
            .factor = OR_DEFAULT(factor, 1),
            .original_context =
                gguf_integer_or(ROPE("scaling.original_context_length"), 1, MAX_LAYER_SIZE, config->context),
            .slow_turns = gguf_number_or(ROPE("scaling.yarn_beta_slow"), 0),
            .fast_turns = gguf_number_or(ROPE("scaling.yarn_beta_fast"), 0),
            .attention_factor = gguf_number_or(ROPE("scaling.yarn_attn_factor"), 0),
        };
        if (latent)
            s->mscale = s->mscale_all_dim =
                gguf_number(ROPE("scaling.yarn_log_multiplier")) / LOG_MULTIPLIER_UNIT;
    } else if (strcmp(type, "linear") == 0) {
        if (factor != 0 && factor != 1) *s = (td_rotary_scaling){TD_SCALING_LINEAR, factor};
    } else if (strcmp(type, "none") != 0) {
        gguf_fail(ROPE("scaling.type"), TD_ERROR_UNSUPPORTED,
                  "is \"%s\", a rotary scaling that Treadle lacks", type);
    }
    if (td_tensor_file_find(file, GGUF_DIVISORS_NAME)) read_divisors(c, file, o);

    double magnitude = gguf_number_or(ROPE("scaling.attn_factor"), 1);
    if (magnitude == 1) return;
    if (latent || s->kind == TD_SCALING_NONE || s->kind == TD_SCALING_LINEAR)
        gguf_fail(ROPE("scaling.attn_factor"), TD_ERROR_UNSUPPORTED, "must be 1 with this rotary scaling");
    s->attention_factor = magnitude * usual_magnitude(s);
#undef ROPE
}

bool gguf_lists_divisors(const td_block_options *o) {
    const td_rotary_scaling *s = &o->rotary_scaling;
    if (s->kind == TD_SCALING_YARN) return s->slow_turns != 1 || s->fast_turns != 32 || s->fractional_bounds;
    return s->kind == TD_SCALING_LLAMA3 || s->kind == TD_SCALING_LISTED;
}

// For latent attention llama.cpp takes mscale and mscale_all_dim to be one number, which scales the scores.
static bool suits_latent(const td_rotary_scaling *s) {
    if (s->kind == TD_SCALING_YARN) return s->mscale_all_dim != 0 && rotation_magnitude(s) == 1;
    return s->mscale_all_dim == 0;
}

void gguf_write_rotary(failure *f, gguf_metadata *m, const char *architecture, const td_block_options *o) {
#define ROPE(key) gguf_key(architecture, "rope." key).text
    const td_rotary_scaling *s = &o->rotary_scaling;
    bool latent = block_styles[o->family].latent, listed = gguf_lists_divisors(o);
    if ((listed && strcmp(architecture, "llama") != 0) || (latent && !suits_latent(s)))
        gguf_refuse(f, m, "this rotary scaling in this family");
    gguf_put_integer(f, m, ROPE("dimension_count"), GGUF_U32, block_rotation(o).width);
    gguf_put_number(f, m, ROPE("freq_base"), o->rotary_base);
    if (s->kind == TD_SCALING_NONE) return;

    double magnitude = rotation_magnitude(s) / (listed ? 1 : usual_magnitude(s));
    if (!latent && magnitude != 1) gguf_put_number(f, m, ROPE("scaling.attn_factor"), magnitude);
    if (listed) return;
    gguf_put_text(f, m, ROPE("scaling.type"), s->kind == TD_SCALING_YARN ? "yarn" : "linear");
    gguf_put_number(f, m, ROPE("scaling.factor"), s->factor);
    if (s->kind != TD_SCALING_YARN) return;
    gguf_put_integer(f, m, ROPE("scaling.original_context_length"), GGUF_U32, s->original_context);
    if (latent)
        gguf_put_number(f, m, ROPE("scaling.yarn_log_multiplier"), LOG_MULTIPLIER_UNIT * s->mscale_all_dim);
#undef ROPE
}
