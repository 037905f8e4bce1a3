#pragma once

// The keys under which a TFLite source's signature waits for the TFLite writer.

namespace cellfuse::tflite {

/// On the graph: the signature's key.
inline constexpr char kSignatureKey[] = "tflite.signature";
/// On an input or an output: its key in the signature.
inline constexpr char kPortKey[] = "tflite.key";
/// On an input or an output: its index in the signature's list.
inline constexpr char kPortPosition[] = "tflite.position";

}  // namespace cellfuse::tflite
