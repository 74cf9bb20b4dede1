"""`python -m keras_samplers.cli` is the same as `keras-samplers`."""

import sys

from keras_samplers.cli import main

if __name__ == "__main__":
    sys.exit(main())
