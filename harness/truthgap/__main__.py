"""`python -m truthgap`."""

from truthgap.cli import main

if __name__ == "__main__":
    main()
