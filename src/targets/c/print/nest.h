#pragma once

#include "targets/c/print/code.h"
#include "targets/c/program.h"

namespace cellfuse::c_writer {

/// Writes the loops, in vectors where that is possible and pays.
void printNest(const Nest& nest, Program& program, Code& code);

/// Writes the body of a cf_finish that does to a tile what the nest does to the whole product.
void printFinish(const Nest& nest, Program& program, Code& code);

}  // namespace cellfuse::c_writer
