#include <utility>

#include "read/keras/files/old_releases.h"

namespace cellfuse::keras {
namespace {

using Renaming = std::pair<std::string_view, const char*>;

constexpr Renaming kClasses[] = {
    {"Convolution1D", "Conv1D"},
    {"Convolution2D", "Conv2D"},
    {"Convolution3D", "Conv3D"},
    {"AtrousConvolution1D", "Conv1D"},
    {"AtrousConvolution2D", "Conv2D"},
    {"TimeDistributedDense", "Dense"},
    {"SeparableConvolution2D", "SeparableConv2D"},
};

constexpr Renaming kRenamedSettings[] = {
    {"output_dim", "units"},
    {"inner_activation", "recurrent_activation"},
    {"bias", "use_bias"},
    {"nb_filter", "filters"},
    {"border_mode", "padding"},
    {"subsample", "strides"},
    {"subsample_length", "strides"},
    {"stride", "strides"},
    {"atrous_rate", "dilation_rate"},
    {"pool_length", "pool_size"},
    {"filter_length", "kernel_size"},
    {"length", "size"},
    {"p", "rate"},
    {"input_dtype", "dtype"},
};

void upgradeSettings(Config& config) {
  for (const auto& [old, current] : kRenamedSettings)
    if (config.has(old)) config.set(current, config[old]);
  if (config.has("nb_row"))
    config.set("kernel_size", Config::ofList({config["nb_row"], config["nb_col"]}));
  if (config.has("kernel_dim1"))
    config.set("kernel_size", Config::ofList({config["kernel_dim1"], config["kernel_dim2"],
                                              config["kernel_dim3"]}));
  if (const auto margins = config["padding"].items(); margins.size() == 4 && margins[0].isNumber())
    config.set("padding", Config::ofList({Config::ofList({margins[0], margins[1]}),
                                          Config::ofList({margins[2], margins[3]})}));
  if (config["dim_ordering"].says("th"))
    config.set("data_format", Config::ofText("channels_first"));
}

}  // namespace

void upgradeKeras1(Config& entry) {
  for (Config& item : entry.items()) upgradeKeras1(item);
  Config* config = entry.find("config");
  if (!config || !entry.has("class_name")) return;
  if (config->is(Config::Kind::Object)) upgradeSettings(*config);
  for (const auto& [old, current] : kClasses)
    if (entry["class_name"].says(old)) entry.set("class_name", Config::ofText(current));
}

}  // namespace cellfuse::keras
