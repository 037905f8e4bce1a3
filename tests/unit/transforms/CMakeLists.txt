cellfuse_test(USES
  cellfuse_cells cellfuse_loops cellfuse_passes cellfuse_eval cellfuse_shapes cellfuse_ir
  cellfuse_support)
target_compile_definitions(transforms_test PRIVATE CELLFUSE_IR_TESTS="${PROJECT_SOURCE_DIR}/tests/ir")
