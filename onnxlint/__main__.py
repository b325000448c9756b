import os
import sys

if __name__ == "__main__":
    # `python -m` puts the checked repository first on the path, where a file could pass for a library.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]

    from onnxlint.cli import main

    sys.exit(main())
