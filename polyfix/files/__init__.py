"""Reading and writing models. External weights stay on disk."""

from polyfix.files.load import load_model
from polyfix.files.save import Draft, check_writable

__all__ = ["Draft", "check_writable", "load_model"]
