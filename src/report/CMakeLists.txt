find_package(nlohmann_json REQUIRED)

cellfuse_component(report USES cellfuse_ops cellfuse_ir cellfuse_support nlohmann_json::nlohmann_json)
target_compile_definitions(cellfuse_report PRIVATE CELLFUSE_VERSION="${PROJECT_VERSION}")
