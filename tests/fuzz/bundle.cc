#include "bundle.h"

#include <flatbuffers/idl.h>
#include <flatbuffers/util.h>
#include <hdf5.h>

#include <filesystem>
#include <fstream>

#include "support/result.h"
#include "support/wire.h"
#include "tree.h"

namespace cellfuse::fuzz {
namespace {

namespace fs = std::filesystem;

enum Field : uint8_t { kVariant = 1, kModel, kFile, kInput, kOutput };

std::string delimited(int number, const std::string& payload) {
  return fieldHeader(number, payload.size()) + payload;
}

bool staysInside(const std::string& name) {
  return !name.starts_with('/') && name.find("..") == std::string::npos;
}

bool write(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  return static_cast<bool>(std::ofstream(path, std::ios::binary) << bytes);
}

bool compileTflite(const fs::path& path, const std::string& json) {
  static std::unique_ptr<flatbuffers::Parser> parser;
  if (!parser) {
    std::string schema;
    parser = std::make_unique<flatbuffers::Parser>();
    parser->opts.allow_non_utf8 = true;
    CF_ASSERT(flatbuffers::LoadFile(CELLFUSE_TFLITE_SCHEMA, false, &schema) &&
              parser->Parse(schema.c_str()));
  }
  parser->builder_.Clear();
  if (!parser->Parse(json.c_str()) || parser->builder_.GetSize() == 0) {
    parser.reset();  // It keeps what it had read before the error.
    return false;
  }
  return write(path, {reinterpret_cast<const char*>(parser->builder_.GetBufferPointer()),
                      parser->builder_.GetSize()});
}

bool describeH5(const fs::path& path, const std::string& json) {
  constexpr const char* kAttribute = "model_config";
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
  if (file < 0) return false;
  const hid_t type = H5Tcopy(H5T_C_S1);
  const hid_t space = H5Screate(H5S_SCALAR);
  H5Tset_size(type, H5T_VARIABLE);
  if (H5Aexists(file, kAttribute) > 0) H5Adelete(file, kAttribute);
  const hid_t attribute = H5Acreate2(file, kAttribute, type, space, H5P_DEFAULT, H5P_DEFAULT);
  const char* text = json.c_str();
  const bool written = H5Awrite(attribute, type, static_cast<const void*>(&text)) >= 0;
  for (const hid_t id : {attribute, space, type, file}) H5Idec_ref(id);
  return written;
}

}  // namespace

std::optional<Bundle> Bundle::parse(std::string_view bytes) {
  Bundle bundle;
  while (const std::optional<WireField> field = takeField(bytes)) {
    if (field->number == kVariant) bundle.variant = field->integer;
    if (field->number == kModel) bundle.model = field->payload;
    if (field->number == kInput) bundle.inputs.emplace_back(field->payload);
    if (field->number == kOutput) bundle.outputs.emplace_back(field->payload);
    if (field->number != kFile) continue;
    std::string_view file = field->payload;
    const std::optional<WireField> name = takeField(file);
    const std::optional<WireField> contents = takeField(file);
    if (!name || !contents || !staysInside(std::string(name->payload))) return std::nullopt;
    bundle.files.emplace(name->payload, contents->payload);
  }
  if (bundle.files.empty() || !staysInside(bundle.model)) return std::nullopt;
  return bundle;
}

std::string Bundle::serialize() const {
  std::string bytes = varintOf(kVariant << 3) + varintOf(variant) + delimited(kModel, model);
  for (const auto& [name, contents] : files)
    bytes += delimited(kFile, delimited(1, name) + delimited(2, contents));
  for (const std::string& name : inputs) bytes += delimited(kInput, name);
  for (const std::string& name : outputs) bytes += delimited(kOutput, name);
  return bytes;
}

bool Bundle::unpack(const std::string& folder) const {
  for (const fs::path& old : fs::directory_iterator(folder)) fs::remove_all(old);
  // In the order of the names, so NAME.h5 is there before NAME.h5.json.
  for (const auto& [name, contents] : files) {
    const fs::path path = fs::path(folder) / name;
    const fs::path stem = fs::path(path).replace_extension();
    if (!(name.ends_with(".tflite.json") ? compileTflite(stem, contents)
          : name.ends_with(".h5.json")   ? describeH5(stem, contents)
                                         : write(path, contents)))
      return false;
  }
  return true;
}

}  // namespace cellfuse::fuzz
