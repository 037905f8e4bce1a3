#pragma once

#include "rewrite/driver.h"

namespace cellfuse::stream {

/// Those of respellForChunks().
std::span<const Rule> respellingRules();

}  // namespace cellfuse::stream
