#pragma once

#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {

struct WrittenOptions {
  tflite::BuiltinOptions type = tflite::BuiltinOptions::NONE;
  flatbuffers::Offset<void> table;
};

WrittenOptions writeOptions(flatbuffers::FlatBufferBuilder& file, const Operator& op,
                            const Subgraph& subgraph);

}  // namespace cellfuse::tflite_writer
