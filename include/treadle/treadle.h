// All of Treadle. context.h has the three rules that every call follows.
#ifndef TREADLE_TREADLE_H
#define TREADLE_TREADLE_H

#include "treadle/common.h"
#include "treadle/context.h"
#include "treadle/create.h"
#include "treadle/dataset.h"
#include "treadle/dlpack.h"
#include "treadle/element.h"
#include "treadle/evaluate.h"
#include "treadle/format.h"
#include "treadle/generate.h"
#include "treadle/gradient.h"
#include "treadle/index.h"
#include "treadle/layer.h"
#include "treadle/loss.h"
#include "treadle/map.h"
#include "treadle/model.h"
#include "treadle/optimizer.h"
#include "treadle/plan.h"
#include "treadle/print.h"
#include "treadle/product.h"
#include "treadle/random.h"
#include "treadle/reduce.h"
#include "treadle/sort.h"
#include "treadle/tensor.h"
#include "treadle/tokenizer.h"
#include "treadle/train.h"
#include "treadle/training_run.h"
#include "treadle/transformer.h"
#include "treadle/view.h"

#endif
