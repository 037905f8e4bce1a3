cellfuse_test(USES cellfuse_convert cellfuse_check cellfuse_ops cellfuse_ir cellfuse_support)
target_compile_definitions(transforms_test PRIVATE CELLFUSE_IR_TESTS="${PROJECT_SOURCE_DIR}/tests/ir")
