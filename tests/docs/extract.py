"""Prints the one block of a page that holds a phrase, for a C++ compiler: PAGE PHRASE."""

import sys

from tests.docs.manual import block

if __name__ == "__main__":
    print(block(*sys.argv[1:]), end="")
