#include <map>

#include "read/common/rejection.h"
#include "read/keras/files/old_releases.h"

namespace cellfuse::keras {
namespace {

bool startsWithMerge(const Config& model) {
  const Config& layers = model["config"];
  return model["class_name"].says("Sequential") && layers.is(Config::Kind::List) &&
         !layers.items().empty() && layers.items()[0]["class_name"].says("Merge") &&
         layers.items()[0]["config"].has("layers");
}

class Inliner {
 public:
  Config functionalOf(const Config& model) && {
    const Config output = outputOf(model);
    Config settings = Config::parse(R"({"name": "sequential"})");
    settings.set("layers", Config::ofList(std::move(layers_)));
    settings.set("input_layers", Config::ofList(std::move(inputs_)));
    settings.set("output_layers", Config::ofList({output}));
    Config entry = Config::parse(R"({"class_name": "Model"})");
    entry.set("config", std::move(settings));
    return entry;
  }

 private:
  /// Adds a layer with one call, unless a model that is merged twice has added it already.
  Config add(Config layer, const std::vector<Config>& sources) {
    const Config name = layer.at("config").at("name");
    const Config reference = Config::ofList({name, Config::parse("0"), Config::parse("0")});
    const std::string from = sources.empty() ? "" : sources[0].items()[0].text();
    if (const auto [known, isNew] = sourceOf_.emplace(name.text(), from); !isNew) {
      if (known->second != from) unsupported("the merged models share the layer {}", name.text());
      return reference;
    }
    layer.set("name", name);
    layer.set("inbound_nodes",
              sources.empty() ? Config::ofList({}) : Config::ofList({Config::ofList(sources)}));
    layers_.push_back(std::move(layer));
    if (sources.empty()) inputs_.push_back(reference);
    return reference;
  }

  Config inputOf(const Config& first) {
    const Config& settings = first.at("config");
    Config own = Config::parse("{}");
    own.set("name", Config::ofText(settings.at("name").text() + "_input"));
    own.set("batch_input_shape", settings["batch_input_shape"]);
    own.set("dtype", settings["dtype"]);
    Config input = Config::parse(R"({"class_name": "InputLayer"})");
    input.set("config", std::move(own));
    return add(std::move(input), {});
  }

  Config outputOfFunctional(const Config& settings) {
    const auto& outputs = settings.at("output_layers").items();
    if (outputs.size() != 1 || outputs[0].items().empty())
      malformed("a merged model must have one output");
    for (const Config& layer : settings.at("layers").items()) layers_.push_back(layer);
    for (const Config& input : settings.at("input_layers").items()) inputs_.push_back(input);
    return outputs[0];
  }

  Config outputOf(const Config& model) {
    if (model["class_name"].says("Model")) return outputOfFunctional(model.at("config"));
    const std::vector<Config>& layers = model.at("config").items();
    if (!model["class_name"].says("Sequential") || layers.empty())
      unsupported("only Sequential and Functional models can be merged");
    std::vector<Config> sources;
    if (startsWithMerge(model)) {
      for (const Config& branch : layers[0]["config"]["layers"].items())
        sources.push_back(outputOf(branch));
    } else if (!layers[0]["class_name"].says("InputLayer")) {
      sources = {inputOf(layers[0])};
    }
    for (const Config& layer : layers) sources = {add(layer, sources)};
    return sources[0];
  }

  std::vector<Config> layers_;
  std::vector<Config> inputs_;
  std::map<std::string, std::string> sourceOf_;
};

}  // namespace

void inlineMergedModels(Config& model) {
  if (startsWithMerge(model)) model = Inliner().functionalOf(model);
}

}  // namespace cellfuse::keras
