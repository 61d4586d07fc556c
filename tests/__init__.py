"""The tests. They mirror the tree of `t2t/`."""
