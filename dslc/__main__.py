"""`python -m dslc`."""

from dslc.cli.main import main

main()
