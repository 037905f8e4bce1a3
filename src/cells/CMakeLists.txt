cellfuse_component(cells USES
  cellfuse_loops cellfuse_rewrite cellfuse_ops cellfuse_ir cellfuse_support)
