import sys

from lbptorch.cli import main

sys.exit(main())
