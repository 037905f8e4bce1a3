cellfuse_component(support)
