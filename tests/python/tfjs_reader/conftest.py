from keras_reader.conftest import keras2, keras3  # noqa: F401
