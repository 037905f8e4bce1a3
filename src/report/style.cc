#include "report/style.h"

namespace cellfuse::report {
namespace {

// `:not(#_)` gives every rule the weight of an id, so that it beats those of a page around it.
constexpr std::string_view kRoot = ".cellfuse-report:not(#_)";

// & is the root. Colours are mixed with the inherited text colour or are translucent, so they suit
// a notebook's light or dark theme without knowing which it is. SVG is left out of the reset, which
// would take its geometry too.
constexpr std::string_view kRules = R"css(
&,& :where(:not(svg,svg *)){all:revert;box-sizing:border-box}
&{--mono:ui-monospace,SFMono-Regular,Menlo,Consolas,"DejaVu Sans Mono",monospace;--tone:#8a909c;--rule:#8a909c4d;
display:block;max-width:1120px;margin:0 auto;font:400 14px/1.5 system-ui,-apple-system,"Segoe UI",Roboto,Arial,sans-serif;text-align:left;direction:ltr;white-space:normal;letter-spacing:normal;text-transform:none;overflow-wrap:anywhere}
& .cf-other{--tone:#8a909c}
& .cf-good{--tone:#14a35f}
& .cf-warn{--tone:#e08700}
& .cf-bad{--tone:#ee4444}
& .cf-found{--tone:#5b74f2}
& *{--ink:color-mix(in srgb,var(--tone) 60%,currentColor);--wash:color-mix(in srgb,var(--tone) 10%,transparent);--soft:color-mix(in srgb,currentColor 70%,transparent)}
& p,& ul,& dl,& dd,& figure{margin:0}
& code{font:.92em var(--mono);unicode-bidi:isolate}
& p code,& li code{padding:1px 4px;border-radius:4px;background:#8a909c26}
& h1{margin:2px 0 6px;font-size:26px;font-weight:650;line-height:1.25;color:var(--ink)}
& h2{margin:30px 0 10px;font-size:17px;font-weight:650}
& h3{margin:0;font-size:16px;font-weight:650}
& h4{margin:0 0 4px;font-size:11px;font-weight:600;letter-spacing:.06em;text-transform:uppercase;color:var(--soft)}
& .cf-soft{color:var(--soft)}
& .cf-foot{margin-top:8px;font-size:12px;color:var(--soft)}
& .cf-figures{display:flex;flex-wrap:wrap;gap:14px}
& figure{flex:1 1 0;min-width:min(100%,var(--least));padding:12px 14px 16px;border:1px solid var(--rule);border-radius:12px}
& figcaption{display:flex;flex-wrap:wrap;justify-content:space-between;gap:0 12px;margin-bottom:12px}
& .cf-scroll{overflow-x:auto}
& .cf-scroll>svg{display:block;max-width:100%;height:auto;margin:0 auto;border:0;background:none}
& svg svg{overflow:hidden}
& svg *{color:inherit;font:inherit;fill:none;stroke:none}
& svg text{fill:currentColor;text-anchor:middle;unicode-bidi:isolate}
& .cf-arrows{opacity:.5}
& .cf-edge{stroke:currentColor;stroke-width:1.3}
& .cf-head{fill:currentColor}
& .cf-box{fill:var(--wash);stroke:var(--rule);stroke-width:1}
& .cf-port .cf-box{fill:none;stroke:var(--tone)}
& .cf-layer .cf-box,& .cf-line{stroke:var(--tone);stroke-width:1.6}
& .cf-rule{stroke:var(--tone);stroke-width:1;opacity:.6}
& .cf-disc{fill:var(--tone)}
& .cf-number{font-size:11px;font-weight:700;fill:#10131a}
& .cf-t{font-size:14px;font-weight:650}
& .cf-p{font-size:12.5px}
& .cf-n{font:11px var(--mono);fill:var(--soft)}
& .cf-s{font-size:11.5px;fill:var(--soft)}
& .cf-layer .cf-s{fill:var(--ink)}
& .cf-card{margin-bottom:12px;border:1px solid var(--rule);border-radius:12px}
& summary{display:flex;flex-wrap:wrap;align-items:center;gap:4px 10px;padding:11px 16px;cursor:pointer;list-style:none}
& summary::after{content:"";width:7px;height:7px;margin:0 2px;border:solid var(--soft);border-width:0 1.5px 1.5px 0;transform:rotate(-45deg)}
& [open]>summary::after{transform:translateY(-2px) rotate(45deg)}
& [open]>summary{border-bottom:1px solid var(--rule)}
& .cf-badge{min-width:22px;padding:0 5px;border-radius:11px;background:var(--tone);color:#10131a;font-size:12px;font-weight:700;line-height:22px;text-align:center}
& .cf-verdict{margin-left:auto;padding:1px 10px;border-radius:11px;background:var(--wash);color:var(--ink);font-size:13px;font-weight:600}
& .cf-body{display:flex;flex-wrap:wrap;gap:16px 32px;padding:14px 16px 16px}
& .cf-body>*{flex:1 1 270px;min-width:0}
& .cf-body>.cf-math{flex:2 1 480px;container-type:inline-size}
& .cf-body>.cf-note{flex-basis:100%;margin:0}
& dl{display:grid;grid-template-columns:max-content 1fr;gap:3px 16px;align-content:start}
& dt{color:var(--soft)}
& table{border-collapse:collapse;font:inherit;color:inherit}
& th,& td{padding:0;text-align:left;vertical-align:baseline}
& .cf-equations{margin-bottom:8px;font:16px/1.65 "STIX Two Text",Cambria,"Times New Roman",serif;white-space:nowrap}
& .cf-equations td:first-child{padding-right:.3em;text-align:right}
& .cf-equations td:last-child{padding-left:24px;font:12px system-ui,sans-serif;color:var(--soft)}
@container (max-width:440px){& .cf-equations td:last-child{display:none}}
& sub{font-size:.72em;line-height:0}
& .cf-table{width:100%}
& .cf-table th{font-size:12px;font-weight:600;color:var(--soft);white-space:nowrap}
& .cf-table :is(th,td){padding:5px 16px 5px 0;border-bottom:1px solid var(--rule)}
& .cf-ports{width:auto;min-width:min(100%,520px)}
& .cf-table .cf-tight{width:1%;white-space:nowrap}
& .cf-note{display:grid;grid-template-columns:minmax(0,1fr);gap:5px;margin-top:12px;padding:11px 14px;border-left:3px solid var(--tone);border-radius:0 8px 8px 0;background:var(--wash)}
& .cf-note b{color:var(--ink);font-weight:650}
& .cf-fix code{white-space:nowrap}
& .cf-note ul{padding-left:20px}
)css";

}  // namespace

std::string reportStyle() {
  std::string style;
  for (const char c : kRules) style += c == '&' ? kRoot : std::string_view(&c, 1);
  return style;
}

std::string_view toneOf(const Layer& layer) {
  return !layer.refusal ? "cf-good" : layer.isRecurrent ? "cf-warn" : "cf-other";
}

std::string_view pageStyle() {
  return ":root{color-scheme:light dark}"
         "body{margin:0;padding:clamp(14px,3vw,36px);color:#1b1f27;background:#fff}"
         "@media screen and (prefers-color-scheme:dark){body{color:#e4e7ec;background:#14171d}}";
}

}  // namespace cellfuse::report
