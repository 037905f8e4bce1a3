#pragma once

#include "read/keras/files/hdf5.h"
#include "read/keras/spec.h"

// Giving each layer its weights. Where that fails, the layer gets a weightProblem instead.

namespace cellfuse::keras {

/// From an .h5 file, which lists the weights of each of the model's own layers in order.
void bindListedWeights(LayerSpec& model, const Hdf5File& file);

/// From a .keras archive, where a weight's path follows the classes of the layers around it.
void bindWeightsByPath(LayerSpec& model, const Hdf5File& file);

}  // namespace cellfuse::keras
