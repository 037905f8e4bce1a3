#include "files/source_code.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "files/mapped_file.h"

namespace cellfuse {
namespace {

constexpr std::string_view kFirstLine =
    "/* Written by cellfuse. Convert again rather than edit. */\n";

bool isAsciiLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool isAsciiDigit(char c) { return c >= '0' && c <= '9'; }

// The user names only the source file, so a header of that name may be their own work.
Status checkHeaderIsOurs(const std::string& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return ok();
  CF_ASSIGN(const SharedBytes header, mapFile(path));
  if (header.view.empty() || header.view.starts_with(kFirstLine.substr(0, kFirstLine.find('.'))))
    return ok();
  return refuse(Reason::Usage, {}, "the header would overwrite {}, which cellfuse did not write",
                path)
      .note("choose another name");
}

}  // namespace

std::string extensionOf(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return extension;
}

bool namesSourceCode(const std::string& path) {
  const std::string extension = extensionOf(path);
  return extension == ".c" || extension == ".cc" || extension == ".cpp";
}

std::string identifierFor(std::string_view text) {
  std::string identifier;
  for (const char c : text) {
    if (isAsciiLetter(c) || isAsciiDigit(c)) {
      identifier += c;
    } else if (!identifier.empty() && identifier.back() != '_') {
      identifier += '_';
    }
  }
  if (identifier.ends_with('_')) identifier.pop_back();
  return identifier.empty() || isAsciiDigit(identifier[0]) ? "n" + identifier : identifier;
}

std::string commentTextFor(std::string_view text) {
  std::string comment;
  char before = ' ';
  for (const char c : text) {
    // A backslash joins lines, and so does the trigraph ??/.
    const bool isPair =
        (before == '*' && c == '/') || (before == '/' && c == '*') || (before == '?' && c == '?');
    if (c < ' ' || c > '~' || c == '\\' || c == '%' || isPair) {
      comment += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    } else {
      comment += c;
    }
    before = c;
  }
  return comment;
}

Status writeSourceCode(const std::string& sourcePath,
                       const std::function<Status(AtomicFile&)>& writeSource,
                       const std::string& headerPath, std::string_view header) {
  CF_TRY(checkHeaderIsOurs(headerPath));
  CF_ASSIGN(const std::unique_ptr<AtomicFile> sourceFile, AtomicFile::create(sourcePath));
  CF_ASSIGN(const std::unique_ptr<AtomicFile> headerFile, AtomicFile::create(headerPath));
  CF_TRY(sourceFile->append(kFirstLine));
  CF_TRY(writeSource(*sourceFile));
  CF_TRY(headerFile->append(kFirstLine));
  CF_TRY(headerFile->append(header));
  CF_TRY(sourceFile->close());
  CF_TRY(headerFile->close());
  CF_TRY(headerFile->commit());
  return sourceFile->commit();
}

}  // namespace cellfuse
