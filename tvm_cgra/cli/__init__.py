"""The `tvm-cgra` command."""

from tvm_cgra.cli.commands import app, main

__all__ = ["app", "main"]
