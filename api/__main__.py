import gc

from teamgraph.cli import app


def main() -> None:
    gc.set_threshold(50_000)  # imports and runs make many objects and little garbage
    app(prog_name="teamgraph")


if __name__ == "__main__":
    main()
