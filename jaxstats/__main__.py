"""`python -m jaxstats`."""

from jaxstats.cli.main import main

if __name__ == "__main__":
    main()
