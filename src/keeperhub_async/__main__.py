import sys

from keeperhub_cli import main

if __name__ == "__main__":
    sys.exit(main())
