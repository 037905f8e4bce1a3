#include "read/archive/decompress.h"

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>

#include <cstdlib>

namespace cellfuse::archives {
namespace {

using namespace std::string_view_literals;

/// Of the input and the output of one step. The libraries count in 32 bits.
constexpr size_t kChunkSize = size_t{1} << 20;

enum class Step : uint8_t { More, End, Failed };

Step stepOf(int status, int more, int end) {
  if (status == end) return Step::End;
  return status == more ? Step::More : Step::Failed;
}

// The three libraries' streams have the same fields.

struct Gzip : z_stream {
  static constexpr std::string_view kName = "gzip";
  static bool starts(std::string_view bytes) { return bytes.starts_with("\x1f\x8b\x08"); }
  bool open() { return inflateInit2(this, MAX_WBITS + 16) == Z_OK; }  // 16 asks for gzip's framing.
  Step step() { return stepOf(inflate(this, Z_NO_FLUSH), Z_OK, Z_STREAM_END); }
  ~Gzip() { inflateEnd(this); }
};

struct Bzip2 : bz_stream {
  static constexpr std::string_view kName = "bzip2";
  static bool starts(std::string_view bytes) {
    return bytes.size() > 4 && bytes.starts_with("BZh") && bytes.substr(4).starts_with("1AY&SY");
  }
  bool open() { return BZ2_bzDecompressInit(this, 0, 0) == BZ_OK; }
  Step step() { return stepOf(BZ2_bzDecompress(this), BZ_OK, BZ_STREAM_END); }
  ~Bzip2() { BZ2_bzDecompressEnd(this); }
};

struct Xz : lzma_stream {
  static constexpr std::string_view kName = "xz";
  static bool starts(std::string_view bytes) { return bytes.starts_with("\3757zXZ\0"sv); }
  bool open() { return lzma_stream_decoder(this, UINT64_MAX, 0) == LZMA_OK; }
  Step step() { return stepOf(lzma_code(this, LZMA_RUN), LZMA_OK, LZMA_STREAM_END); }
  ~Xz() { lzma_end(this); }
};

/// Grows by realloc, which moves a large block's pages where a string would copy them.
class Output {
 public:
  /// Of kChunkSize bytes.
  char* room() {
    if (capacity_ - size_ < kChunkSize) {
      capacity_ += std::max(kChunkSize, capacity_ / 8);
      char* const old = bytes_.release();
      char* const grown = static_cast<char*>(std::realloc(old, capacity_));
      bytes_.reset(grown ? grown : old);
      if (!grown) throw std::bad_alloc();
    }
    return bytes_.get() + size_;
  }
  void keep(size_t count) { size_ += count; }
  SharedBytes take() { return {{bytes_.get(), size_}, std::shared_ptr<char>(std::move(bytes_))}; }

 private:
  std::unique_ptr<char, void (*)(void*)> bytes_{nullptr, std::free};
  size_t size_ = 0;
  size_t capacity_ = 0;
};

template <class Stream>
Result<SharedBytes> decompressAs(std::string_view bytes, Budget& budget) {
  Output output;
  // Parallel compressors write one stream after another.
  while (Stream::starts(bytes)) {
    Stream stream{};
    if (!stream.open()) throw std::bad_alloc();
    for (Step step = Step::More; step != Step::End;) {
      const size_t offered = std::min(bytes.size(), kChunkSize);
      stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(bytes.data()));
      stream.avail_in = offered;
      stream.next_out = reinterpret_cast<decltype(stream.next_out)>(output.room());
      stream.avail_out = kChunkSize;
      step = stream.step();
      const size_t made = kChunkSize - stream.avail_out;
      if (step == Step::Failed || (step == Step::More && offered == 0 && made == 0))
        return refuse(Reason::MalformedModel, {}, "the {} archive is cut short or damaged",
                      Stream::kName);
      CF_TRY(budget.spend(made));
      output.keep(made);
      bytes.remove_prefix(offered - stream.avail_in);
    }
  }
  return output.take();
}

}  // namespace

bool looksCompressed(std::string_view bytes) {
  return Gzip::starts(bytes) || Bzip2::starts(bytes) || Xz::starts(bytes);
}

Result<SharedBytes> decompress(std::string_view bytes, Budget& budget) {
  if (Gzip::starts(bytes)) return decompressAs<Gzip>(bytes, budget);
  if (Bzip2::starts(bytes)) return decompressAs<Bzip2>(bytes, budget);
  return decompressAs<Xz>(bytes, budget);
}

}  // namespace cellfuse::archives
