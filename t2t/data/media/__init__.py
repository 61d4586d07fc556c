"""Recordings, images and videos as sequences of vectors. A library loads when it is needed."""
