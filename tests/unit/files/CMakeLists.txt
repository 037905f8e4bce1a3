cellfuse_test(USES cellfuse_support)
