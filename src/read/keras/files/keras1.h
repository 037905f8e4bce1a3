#pragma once

#include "read/keras/config.h"

namespace cellfuse::keras {

/// Gives the layers and settings of a Keras 1 model their Keras 2 names.
void upgradeKeras1(Config& entry);

}  // namespace cellfuse::keras
