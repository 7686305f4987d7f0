// Learning-rate schedules.
#include "train/schedule.h"

#include <math.h>
#include <sleef.h>

#include "base/numbers.h"

#define DEFAULT_RATE 1e-3

int64_t steps_for_epochs(double epochs, int64_t rows, int64_t batch) {
    double steps = epochs * (double)rows / (double)batch;
    return (int64_t)fmin(fmax(ceil(steps - 1e-9), 1), (double)MAX_STEPS); // 0.1 x 30 is 3, not a hair more
}

// The last step before the rate starts to fall.
static int64_t last_held(td_schedule schedule, int64_t steps) {
    if (schedule.kind == TD_SCHEDULE_CONSTANT) return steps;
    double share = schedule.decay > 0 && schedule.decay < 1 ? schedule.decay : 1;
    return larger(schedule.warmup, steps - llround(share * (double)steps));
}

double td_schedule_rate(td_schedule schedule, int64_t step, int64_t steps) {
    double rate = schedule.rate != 0 ? schedule.rate : DEFAULT_RATE;
    if (step < 1 || step > steps) return 0;
    if (step <= schedule.warmup) return rate * (double)step / (double)schedule.warmup;
    int64_t held = last_held(schedule, steps);
    if (step <= held) return rate;
    // From 1 at the fall's first step, to 0 just after its last, so that no step is wasted.
    double left = (double)(steps - step + 1) / (double)(steps - held);
    return rate * (schedule.kind == TD_SCHEDULE_COSINE ? (1 - Sleef_cospi_u05(left)) / 2 : left);
}
