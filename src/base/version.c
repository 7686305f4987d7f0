// The version, which the build passes in.
#include "treadle/common.h"

const char *td_version(void) {
    return TREADLE_VERSION;
}
