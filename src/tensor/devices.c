// What the public knows of devices: their names, and a GPU's queue and buffers.
#include "tensor/tensor.h"

const char *td_context_device(const td_context *c) {
    return !c || !c->device ? "" : c->device->memory ? c->device->memory->name : "cpu";
}

const char *td_device_of(const td_tensor *x) {
    return x && x->storage->memory ? x->storage->memory->name : "cpu";
}

void td_wait(td_context *c) {
    if (context_ok(c) && c->device->wait) c->device->wait(c->device, &c->failure);
}

const char *td_device_notice(td_context *c) {
    return c && c->device && c->device->next_notice ? c->device->next_notice(c->device) : NULL;
}

void *td_device_queue(const td_context *c) {
    return c && c->device && c->device->memory ? c->device->memory->queue : NULL;
}

td_device_buffer td_device_buffer_of(td_context *c, td_tensor *x) {
    if (!tensor_allows_reading(c, "device_buffer_of", x)) return (td_device_buffer){0};
    if (!x->storage->memory) {
        refuse(c, "device_buffer_of: this %s tensor lies on the CPU; use td_data", SHAPE_TEXT(x));
        return (td_device_buffer){0};
    }
    if (!x->storage->read_only) x->storage->version++;
    return x->storage->memory->place_of(tensor_address(x));
}
