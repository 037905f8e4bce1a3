#include "cellfuse/report.h"

namespace cellfuse {

std::string toHtmlFragment(const Report& report) {
  std::string html = "<pre>";
  for (const char c : summaryOf(report) + problemsOf(report))
    html += c == '<' ? "&lt;" : c == '&' ? "&amp;" : std::string(1, c);
  return html + "</pre>\n";
}

std::string toHtml(const Report& report) {
  return "<!DOCTYPE html>\n<meta charset=\"utf-8\">\n<title>cellfuse</title>\n" +
         toHtmlFragment(report);
}

}  // namespace cellfuse
