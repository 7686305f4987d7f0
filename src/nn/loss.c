// Losses, written with ordinary ops.
#include "treadle/loss.h"

#include "ops/shared.h"
#include "treadle/element.h"
#include "treadle/gradient.h"
#include "treadle/reduce.h"
#include "treadle/view.h"

static const td_reduce_options ALL_AXES = {0};

td_tensor *td_mean_squared_error(td_context *c, td_tensor *prediction, td_tensor *target) {
    const char *name = "mean_squared_error";
    if (!check_tensor(c, name, "prediction", prediction) || !check_tensor(c, name, "target", target))
        return NULL;
    if (!layout_same_shape(&prediction->layout, &target->layout))
        return refuse(c, "%s: prediction is %s, but target is %s", name, SHAPE_TEXT(prediction),
                      SHAPE_TEXT(target));
    td_dtype dtype = averaged_dtype(dtype_promote(prediction->layout.dtype, target->layout.dtype));
    td_scope scope = td_scope_begin(c);
    td_tensor *error = td_subtract(c, td_cast(c, prediction, dtype_promote(dtype, TD_F32)), target);
    td_tensor *squares = td_is_tracked(error) ? td_square(c, error) : td_square_into(c, error, error);
    return end_op(c, scope, FRESH, td_cast(c, td_mean(c, squares, ALL_AXES), dtype));
}

// A class with probability 0 adds nothing, even where its logit is -infinity.
static td_tensor *mean_over_probabilities(td_context *c, td_tensor *logs, td_tensor *target) {
    td_tensor *zero = td_scalar(c, 0);
    td_tensor *ruled_out = td_logical_and(c, td_equal(c, target, zero), td_isinf(c, logs));
    td_tensor *terms = td_multiply(c, td_where(c, ruled_out, zero, logs), target);
    return td_mean(c, td_sum(c, terms, ALONG(-1, terms)), ALL_AXES);
}

static td_tensor *mean_over_classes(td_context *c, td_tensor *logs, td_tensor *target) {
    static const index_options gather = {"cross_entropy"};
    td_tensor *zero = td_integer(c, 0), *classes = td_unsqueeze(c, target, -1);
    td_tensor *counted = td_greater_equal(c, classes, zero);
    td_tensor *picked = gather_for(c, &gather, logs, td_maximum(c, classes, zero), -1);
    td_tensor *total = td_sum(c, td_where(c, counted, picked, zero), ALL_AXES);
    return td_divide(c, total, td_maximum(c, td_sum(c, counted, ALL_AXES), td_integer(c, 1)));
}

td_tensor *td_cross_entropy(td_context *c, td_tensor *logits, td_tensor *target) {
    const char *name = "cross_entropy";
    if (!check_tensor(c, name, "logits", logits) || !check_tensor(c, name, "target", target)) return NULL;
    if (td_size(logits, -1) == 0) return refuse(c, "%s: logits %s have no classes", name, SHAPE_TEXT(logits));
    if (target->layout.dtype == TD_BOOL)
        return refuse(c, "%s: target is bool, not classes or probabilities", name);
    bool probabilities = dtype_is_float(target->layout.dtype);
    layout expected = logits->layout;
    expected.rank -= !probabilities;
    if (!layout_same_shape(&expected, &target->layout))
        return refuse(c, "%s: logits %s need %s %s, but target is %s", name, SHAPE_TEXT(logits),
                      probabilities ? "probabilities" : "classes",
                      shape_text(expected.rank, expected.sizes).text, SHAPE_TEXT(target));

    td_scope scope = td_scope_begin(c);
    td_tensor *logs = td_log_softmax(c, widened(c, logits), -1);
    td_tensor *mean =
        probabilities ? mean_over_probabilities(c, logs, target) : mean_over_classes(c, logs, target);
    td_dtype dtype = averaged_dtype(dtype_promote(logits->layout.dtype, target->layout.dtype));
    return end_op(c, scope, FRESH, td_cast(c, td_subtract(c, td_integer(c, 0), mean), dtype));
}
