"""The corpora that a config can name, such as `wmt14:train`, and how they are downloaded."""
