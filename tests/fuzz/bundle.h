#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cellfuse::fuzz {

/// One input of the fuzzer: a model's files, and how to convert them. It is stored as a protobuf
/// message with these fields, numbered from 1; seeds.py writes the same.
struct Bundle {
  uint64_t variant = 0;  ///< Chooses the target and its options.
  std::string model;     ///< The file or folder to convert.
  std::map<std::string, std::string> files;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  static std::optional<Bundle> parse(std::string_view bytes);
  std::string serialize() const;

  /// Makes the files the only contents of `folder`. Two kinds stand for what is hard to mutate in
  /// place: NAME.tflite.json becomes the FlatBuffer NAME.tflite, and NAME.h5.json the description
  /// inside NAME.h5. False if they cannot.
  bool unpack(const std::string& folder) const;
};

}  // namespace cellfuse::fuzz
