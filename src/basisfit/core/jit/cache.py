"""Machine code on disk. Whatever goes wrong here, the loop is simply compiled again.

A file is a digest, three lines of names and sizes, and the objects. The digest covers the key too.
"""

import hashlib
import os
import sys
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path

from basisfit.core.files import replacing
from basisfit.core.jit.linking import MachineCode
from basisfit.errors import BasisfitError

#: Each upgrade leaves files that nothing will read. Beyond this many, the oldest go.
MOST_FILES = 1_000
_DIGEST_BYTES = 32


def read(key: str) -> MachineCode | None:
    try:
        with open(_folder() / key, "rb") as file:
            if not _is_ours(os.fstat(file.fileno())):
                return None
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except (OSError, RuntimeError):
        return None
    if digest != _digest(key, content):
        return None
    entry, symbols, sizes, objects = content.split(b"\n", 3)
    ends = accumulate(map(int, sizes.split()), initial=0)
    return MachineCode(entry.decode(), symbols.decode().split(), [objects[a:b] for a, b in pairwise(ends)])


def write(key: str, code: MachineCode) -> None:
    lines = [code.entry, " ".join(code.symbols), " ".join(str(len(each)) for each in code.objects), ""]
    content = "\n".join(lines).encode() + b"".join(code.objects)
    with suppress(OSError, RuntimeError, BasisfitError):
        folder = _folder()
        with replacing(folder / key) as file:
            file.write(_digest(key, content) + content)
        for path in sorted(folder.iterdir(), key=os.path.getmtime)[:-MOST_FILES]:
            path.unlink()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _folder() -> Path:
    """What is in it will be run, so it is refused if anyone else could write there.

    RuntimeError is pathlib's way to say that the user has no home.
    """
    name = f"basisfit-loops-{os.geteuid()}" if os.name == "posix" else "basisfit-loops"
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or _user_cache(), name)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if not _is_ours(status) or (os.name == "posix" and status.st_mode & 0o022):
        raise PermissionError(f"others can write to {folder}")
    return folder


def _user_cache() -> str | Path:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local"
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches"
    return os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"


def _is_ours(status: os.stat_result) -> bool:
    """Windows gives no owner here. It keeps each user's local data from the others."""
    return os.name != "posix" or status.st_uid == os.geteuid()
