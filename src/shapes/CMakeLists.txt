cellfuse_component(shapes USES cellfuse_eval cellfuse_ir cellfuse_support libonnx::onnx)
