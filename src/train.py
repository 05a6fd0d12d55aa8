"""Train: `python src/train.py problem=plop model=kan model.grid=15`."""

from kanlab.cli import main

if __name__ == "__main__":
    main()
