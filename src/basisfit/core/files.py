"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from basisfit.core.interrupts import add_scrap, remove_scrap
from basisfit.errors import BasisfitError

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well."""
    named = os.path.expanduser(path)
    target = os.path.realpath(named)
    draft = os.path.join(os.path.dirname(target), f".basisfit-{os.urandom(6).hex()}.tmp")
    add_scrap(draft)
    try:
        if os.path.exists(named) and not os.path.isfile(named):  # A pipe or device cannot be replaced.
            with open(named, "wb") as file:
                yield file
            return
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise BasisfitError(f"cannot write {named}: {error.strerror or error}.") from error
    finally:
        remove_scrap(draft)
