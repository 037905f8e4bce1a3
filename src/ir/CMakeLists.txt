cellfuse_component(ir USES cellfuse_support Eigen3::Eigen)
