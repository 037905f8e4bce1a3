#include "support/limits.h"

#include <atomic>
#include <set>

namespace cellfuse {

struct Allowance::Account {
  size_t bytesForAnyModel = 0;
  std::set<std::pair<uint64_t, uint64_t>> files;
  size_t fileBytes = 0;
  std::atomic<size_t> heldBytes = 0;  // A tensor may be freed later, and on another thread.
};

namespace {

thread_local std::shared_ptr<Allowance::Account> account;

}  // namespace

Allowance::Allowance(size_t bytesForAnyModel) : isOutermost_(!account) {
  if (!isOutermost_) return;
  account = std::make_shared<Account>();
  account->bytesForAnyModel = bytesForAnyModel;
}

Allowance::~Allowance() {
  if (isOutermost_) account.reset();
}

void Allowance::countFile(uint64_t device, uint64_t inode, size_t bytes) {
  if (account && account->files.emplace(device, inode).second) account->fileBytes += bytes;
}

int64_t Allowance::largestFold() {
  constexpr size_t kShare = 64;
  constexpr size_t kElementsPerFileByte = 8;
  return static_cast<int64_t>(account ? account->bytesForAnyModel / kShare +
                                            kElementsPerFileByte * account->fileBytes
                                      : kBytesForAnyModel / kShare);
}

void Allowance::require(size_t bytes) {
  if (!account) return;
  const size_t allowed = account->bytesForAnyModel + kBytesPerFileByte * account->fileBytes;
  if (bytes <= allowed - account->heldBytes) return;
  throw Refused(refuse(Reason::Limit, {},
                       "the model's constants would take more than {} MiB, far more than its files "
                       "hold",
                       allowed >> 20)
                    .note(fmt::format("the next one takes {} MiB", bytes >> 20)));
}

std::shared_ptr<void> Allowance::charge(size_t bytes) {
  if (!account) return nullptr;
  require(bytes);
  account->heldBytes += bytes;
  return {nullptr, [bytes, payer = account](void*) { payer->heldBytes -= bytes; }};
}

std::shared_ptr<char[]> Allowance::allocate(size_t bytes) {
  require(bytes);
  char* buffer = new char[bytes];
  if (account) account->heldBytes += bytes;
  return {buffer, [bytes, payer = account](const char* held) {
            delete[] held;
            if (payer) payer->heldBytes -= bytes;
          }};
}

}  // namespace cellfuse
