#include "read/keras/files/hdf5.h"

#include <hdf5.h>

#include <cstring>
#include <mutex>

#include "read/common/rejection.h"
#include "read/keras/files/rehearsal.h"

namespace cellfuse::keras {
namespace {

/// Deflate shrinks data by at most about this much.
constexpr size_t kGreatestCompression = 1100;
// The time after which reading counts as stuck.
constexpr size_t kLeastSeconds = 5;
constexpr size_t kBytesPerSecond = 1 << 20;

/// The library may have been built without thread safety.
std::unique_lock<std::mutex> lockLibrary() {
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  // Its clean-up at exit complains about, or trips over, what a damaged file has left behind.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  return lock;
}

[[noreturn]] void damaged(std::string_view what) {
  malformed("the HDF5 file is cut short or damaged: {} cannot be read", what);
}

/// Owns any kind of identifier.
class Handle {
 public:
  Handle(hid_t id, std::string_view what) : id_(id) {
    if (id < 0) damaged(what);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

struct Contents {
  std::set<std::string> paths;
  /// A link to another file, or of a kind that an application has defined.
  std::optional<std::string> foreignLink;
};

herr_t collectLink(hid_t /*group*/, const char* name, const H5L_info_t* info, void* found) {
  Contents& contents = *static_cast<Contents*>(found);
  try {
    if (info->type == H5L_TYPE_HARD) contents.paths.insert(name);
    if (info->type >= H5L_TYPE_UD_MIN) contents.foreignLink = name;
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

/// Plugins are code, and none is ever loaded.
void refuseFilterPlugins(hid_t creation, const std::string& path) {
  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    const H5Z_filter_t filter =
        H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    if (filter >= H5Z_FILTER_RESERVED)
      reject(refuse(Reason::UnsupportedFeature, {},
                    "the weight {} needs the HDF5 filter plugin {}, and no plugin is loaded", path,
                    filter)
                 .note("save it again without compression, or with gzip"));
  }
}

std::vector<std::string> variableTexts(hid_t attribute, hid_t type, size_t count,
                                       const std::string& name) {
  std::vector<char*> pointers(count);
  if (H5Aread(attribute, type, pointers.data()) < 0) damaged(name);
  std::vector<std::string> texts;
  for (char* pointer : pointers) {
    texts.emplace_back(pointer ? pointer : "");
    H5free_memory(pointer);
  }
  return texts;
}

std::vector<std::string> fixedTexts(hid_t attribute, hid_t type, size_t count,
                                    const std::string& name) {
  const size_t width = H5Tget_size(type);
  std::string buffer(count * width, '\0');
  if (H5Aread(attribute, type, buffer.data()) < 0) damaged(name);
  std::vector<std::string> texts;
  for (size_t i = 0; i < count; ++i)
    texts.emplace_back(&buffer[i * width], strnlen(&buffer[i * width], width));
  return texts;
}

// H5LTopen_file_image does this too, but leaks on each call.
hid_t openInPlace(std::string_view bytes) {
  using Operation = H5FD_file_image_op_t;
  void* const image = const_cast<char*>(bytes.data());
  // Each copy that the library asks for is the image itself.
  H5FD_file_image_callbacks_t sharing{
      .image_malloc = [](size_t, Operation, void* shared) { return shared; },
      .image_memcpy = [](void* to, const void*, size_t, Operation, void*) { return to; },
      .image_realloc = [](void*, size_t, Operation, void*) -> void* { return nullptr; },
      .image_free = [](void*, Operation, void*) { return 0; },
      .udata_copy = [](void* shared) { return shared; },
      .udata_free = [](void*) { return 0; },
      .udata = image};
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), "its header");
  if (H5Pset_fapl_core(access, 1, /*backing_store=*/false) < 0 ||
      H5Pset_file_image_callbacks(access, &sharing) < 0 ||
      H5Pset_file_image(access, image, bytes.size()) < 0)
    return H5I_INVALID_HID;
  // The library tells images apart by their names, and refuses one that a real file has.
  static int64_t count = 0;
  return H5Fopen(fmt::format("/dev/null/{}", count++).c_str(), H5F_ACC_RDONLY, access);
}

}  // namespace

Hdf5File::Hdf5File(SharedBytes bytes) : bytes_(std::move(bytes)), file_(openInPlace(bytes_.view)) {
  if (file_ < 0) damaged("its header");
  Contents contents;
  const bool isListed = H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_NATIVE, collectLink, &contents) >= 0;
  if (!isListed || contents.foreignLink) {
    H5Fclose(file_);
    if (!isListed) damaged("its list of contents");
    unsupported("{} is an external link, to another file", *contents.foreignLink);
  }
  paths_ = std::move(contents.paths);
}

Hdf5File::~Hdf5File() { H5Fclose(file_); }

std::optional<std::vector<std::string>> Hdf5File::texts(const std::string& object,
                                                        const std::string& attribute) const {
  if (!object.empty() && !paths_.contains(object)) return std::nullopt;
  const std::string path = "/" + object;
  const htri_t exists = H5Aexists_by_name(file_, path.c_str(), attribute.c_str(), H5P_DEFAULT);
  if (exists == 0) return std::nullopt;
  const Handle handle(
      H5Aopen_by_name(file_, path.c_str(), attribute.c_str(), H5P_DEFAULT, H5P_DEFAULT), attribute);
  const Handle type(H5Aget_type(handle), attribute);
  const Handle space(H5Aget_space(handle), attribute);
  const hssize_t count = H5Sget_simple_extent_npoints(space);
  if (count == 0) return std::vector<std::string>();  // NumPy makes an empty list of floats.
  const size_t width = H5Tget_size(type);
  if (count < 0 || H5Tget_class(type) != H5T_STRING || width == 0 ||
      static_cast<size_t>(count) > bytes_.view.size() / width)
    damaged(attribute);
  return H5Tis_variable_str(type) > 0 ? variableTexts(handle, type, count, attribute)
                                      : fixedTexts(handle, type, count, attribute);
}

Tensor Hdf5File::tensor(const std::string& path) const {
  if (!paths_.contains(path)) malformed("the weight {} is missing", path);
  const Handle dataset(H5Dopen2(file_, path.c_str(), H5P_DEFAULT), path);
  const Handle creation(H5Dget_create_plist(dataset), path);
  if (H5Pget_external_count(creation) != 0 || H5Pget_layout(creation) == H5D_VIRTUAL)
    unsupported("the weight {} is kept in another file", path);
  const Handle type(H5Dget_type(dataset), path);
  const H5T_class_t typeClass = H5Tget_class(type);
  if (typeClass != H5T_FLOAT && typeClass != H5T_INTEGER)
    unsupported("the weight {} is not of an ordinary number type", path);

  const Handle space(H5Dget_space(dataset), path);
  hsize_t sizes[H5S_MAX_RANK];
  const int rank = H5Sget_simple_extent_dims(space, sizes, nullptr);
  if (rank < 0) damaged(path);
  const Ints dims(sizes, sizes + rank);
  const auto count = checkedElementCount(dims);
  if (!count || H5Sget_simple_extent_npoints(space) != *count ||
      static_cast<size_t>(*count) / kGreatestCompression > bytes_.view.size())
    damaged(path);

  const DType dtype = typeClass == H5T_INTEGER ? DType::I64
                      : H5Tget_size(type) == 8 ? DType::F64
                                               : DType::F32;
  const hid_t native = dtype == DType::I64   ? H5T_NATIVE_INT64
                       : dtype == DType::F64 ? H5T_NATIVE_DOUBLE
                                             : H5T_NATIVE_FLOAT;
  const size_t size = byteSizeOf(dtype, *count);
  if (const haddr_t offset = H5Dget_offset(dataset);
      offset != HADDR_UNDEF && H5Tequal(type, native) > 0) {
    if (offset > bytes_.view.size() || size > bytes_.view.size() - offset) damaged(path);
    return Tensor::view(dtype, dims, bytes_.view.substr(offset, size), bytes_.owner);
  }
  Tensor tensor = Tensor::zeros(dtype, dims);
  if (size > 0 &&
      H5Dread(dataset, native, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor.mutableBytes()) < 0) {
    refuseFilterPlugins(creation, path);
    damaged(path);
  }
  return tensor;
}

void withHdf5(const SharedBytes& bytes, const std::function<void(const Hdf5File&)>& read) {
  const auto lock = lockLibrary();
  const auto work = [&] { read(Hdf5File(bytes)); };
  if (!survivesRehearsal(work, kLeastSeconds + bytes.view.size() / kBytesPerSecond))
    damaged("its structure");
  work();
}

}  // namespace cellfuse::keras
