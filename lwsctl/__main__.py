"""`python -m lwsctl`."""

from lwsctl.cli.main import main

if __name__ == "__main__":
    main(as_module=True)
