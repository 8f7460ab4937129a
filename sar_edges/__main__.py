"""`python -m sar_edges`, which is also how torchrun starts training."""

from sar_edges.cli import main

if __name__ == "__main__":
    main()
