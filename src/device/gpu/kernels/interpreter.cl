// Runs a short program, so that one compilation serves every op on a dtype. The host prints APPLY before
// this.
#include "interpreter.h"
#include "values.cl"

#ifndef APPLY
#define APPLY(function, a, b, c) 0
#endif

KERNEL void interpret(BUFFER(y), BUFFER(x0), BUFFER(x1), BUFFER(x2), short_map m) {
    FOR_EACH(point, m.count) {
        int64_t at[SHORT_INPUTS + 1] = {0, 0, 0, 0}, rest = point;
        for (int axis = m.rank - 1; axis >= 0; axis--) {
            int64_t index = axis > 0 ? rest % m.sizes[axis] : rest;
            if (axis > 0) rest /= m.sizes[axis];
            for (int i = 0; i <= SHORT_INPUTS; i++)
                at[i] += index * m.strides[i][axis];
        }
        word values[SHORT_LENGTH];
        values[0] = 0;
        for (int i = 0; i < m.length; i++) {
            short_step s = m.steps[i];
            word a = values[s.arguments[0]];
            if (s.kind == INSTRUCTION_INPUT) {
                GLOBAL char *x = s.function == 0   ? DATA(char, x0)
                                 : s.function == 1 ? DATA(char, x1)
                                                   : DATA(char, x2);
                values[i] = load_word(x, s.dtype, s.function == 0 ? at[1] : s.function == 1 ? at[2] : at[3]);
            } else if (s.kind == INSTRUCTION_CAST) {
                values[i] = convert(a, s.from, s.dtype);
            } else {
                values[i] = APPLY(s.function, a, values[s.arguments[1]], values[s.arguments[2]]);
            }
        }
        store_word(DATA(char, y), m.steps[m.length - 1].dtype, at[0], values[m.length - 1]);
    }
}
