cellfuse_component(formats_onnx USES cellfuse_ir cellfuse_support libonnx::onnx)
