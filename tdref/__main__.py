import sys

from tdref.cli import main

sys.exit(main())
