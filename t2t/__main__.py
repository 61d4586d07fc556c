"""`python -m t2t` is the `t2t` command."""

from t2t.cli import main

if __name__ == "__main__":  # Worker processes import this module too.
    main()
