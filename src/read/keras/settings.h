#pragma once

#include "read/keras/spec.h"

// Tells a class of Keras from one that only has its name.

namespace cellfuse::keras {

/// Whether the description of a class or a function names a module outside Keras and TensorFlow.
/// Files in the .h5 format name no module.
bool isFromUsersModule(const Config& entry);

/// What shows that `entry` is not the layer that we know as `className`, if anything does: its
/// module, a setting that it lacks, or one that the layer has in no release that we know.
std::optional<std::string> misfitOfLayer(const Config& entry, std::string_view className,
                                         Version version);

/// Null, false or an empty dictionary, with which an option that we do not know asks for nothing.
bool isSwitchedOff(const Config& option);

}  // namespace cellfuse::keras
