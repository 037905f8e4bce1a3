"""`python -m cellfuse`: the native program's commands, and `compare`."""

import sys

import _cellfuse_launcher


def main() -> int:
    if sys.argv[1:2] == ["compare"]:
        from cellfuse._compare import command

        return command.main(sys.argv[2:])
    return _cellfuse_launcher.main()


if __name__ == "__main__":
    sys.exit(main())
