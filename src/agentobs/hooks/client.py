"""Entry point that agents run: `python -I -S client.py AGENT EVENT DATA_DIRECTORY [--home] [--database]`.

A script is compiled on every run whereas a module's bytecode is cached, so the logic is in `relay`. That module is
imported by its bare name to avoid importing its parent packages.
"""

import sys

if __name__ == "__main__":
    sys.path.append(__file__[: -len("client.py")])
    relay = __import__("relay")
    sys.path.pop()
    relay.main(*sys.argv[1:])
