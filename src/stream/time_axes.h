#pragma once

#include "stream/request.h"
#include "stream/signal.h"

namespace cellfuse::stream {

/// How strongly an operator suggests that an axis is time.
enum class Evidence : uint8_t { None, Shift, Window, OneSidedPadding, Recurrence };

/// One way to cut the inputs into chunks.
struct Reading {
  /// The first is the one for which there is evidence. The others line up with it, or have
  /// evidence of their own.
  std::vector<TimeAxis> axes;
  Evidence evidence;
  /// The source leaves the length open, or an option speaks of it.
  bool isOpen;
};

/// The likeliest first. This only proposes: the Planner proves.
std::vector<Reading> readingsOf(const Graph& graph, const StreamRequest& request);

/// An axis that no operator works along, but that may well be meant instead of a reading's.
std::optional<TimeAxis> silentRivalOf(const Graph& graph, const StreamRequest& request,
                                      const Reading& reading);

/// The fixed axes that a layer steps along, if little but being open speaks for the reading's axis.
/// It may then be the batch.
std::vector<Reading> recurrentRivalsOf(const Graph& graph, const StreamRequest& request,
                                       const Reading& reading);

/// Where an axis of an input goes, as far as that can be guessed.
Places placesOf(const Graph& graph, const TimeAxis& start);

/// A cell, a Scan, a Loop, or one of ONNX's recurrent operators.
bool isRecurrent(const Node& node);

}  // namespace cellfuse::stream
