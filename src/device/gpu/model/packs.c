// Whether a kernel may read several elements at once.
#include "device/gpu/model/model.h"

bool has_aligned_rows(const operand *o, int count) {
    const layout *l = o->layout;
    if (!l) return true;
    bool aligned = (uintptr_t)operand_data(o) % (uintptr_t)(count * dtype_size(l->dtype)) == 0;
    for (int axis = 0; axis < l->rank - 1; axis++)
        aligned &= l->sizes[axis] == 1 || l->strides[axis] % count == 0;
    return aligned && l->rank > 0 && l->sizes[l->rank - 1] % count == 0;
}

int pack_for(const operand *const *operands, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!has_aligned_rows(operands[i], 4)) return 1;
    return 4;
}
