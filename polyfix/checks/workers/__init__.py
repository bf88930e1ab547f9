"""Code that runs in a child process, since runtimes and compilers can crash or hang.

These modules import nothing else of polyfix, which keeps a child quick to start.
"""
