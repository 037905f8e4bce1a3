#pragma once

#include <cfenv>
#include <clocale>

namespace cellfuse {

/// While it lives, this thread has the default floating-point modes and the C locale. A host may
/// have changed either (torch.set_flush_denormal does), which must not change a result.
class StandardEnvironment {
 public:
  StandardEnvironment() {
    std::fegetenv(&hostsModes_);
    std::fesetenv(FE_DFL_ENV);
    static const locale_t kStandard = newlocale(LC_ALL_MASK, "C", nullptr);
    hostsLocale_ = uselocale(kStandard);
  }
  StandardEnvironment(const StandardEnvironment&) = delete;
  StandardEnvironment& operator=(const StandardEnvironment&) = delete;
  ~StandardEnvironment() {
    uselocale(hostsLocale_);
    std::fesetenv(&hostsModes_);
  }

 private:
  std::fenv_t hostsModes_{};
  locale_t hostsLocale_ = nullptr;
};

}  // namespace cellfuse
