#pragma once

#include "read/keras/config.h"

namespace cellfuse::keras {

/// Up to Keras 2.1, a Sequential may start with a Merge of whole models, and then keeps the weights
/// of their layers as its own. Describes such a model as one Functional model; others stay.
void inlineMergedModels(Config& model);

}  // namespace cellfuse::keras
