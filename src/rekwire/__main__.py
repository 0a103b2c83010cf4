"""`python -m rekwire`."""

from rekwire.cli.app import main

if __name__ == "__main__":
    main()
