"""A fit or a dictionary in one file: a zip archive of JSON and .npy arrays. Nothing in it is ever run."""

import functools
import json
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from basisfit.core.arrays import Matrix
from basisfit.core.files import FilePath, replacing
from basisfit.errors import BasisfitError
from basisfit.result.atom_set import AtomSet
from basisfit.result.estimate import Estimate
from basisfit.result.storage.checks import Damaged, require
from basisfit.result.storage.coding import Decoder, Encoder
from basisfit.result.storage.migration import migrated
from basisfit.result.storage.schema import FORMAT, KINDS, VERSION

MANIFEST = "fit.json"
MOST_MANIFEST_BYTES = 1 << 28
MOST_BYTES = 1 << 35
#: We compress nothing, but a user may repack a file. Past this size, it may not swell a hundredfold.
SMALL_BYTES = 1 << 26


def save(saved: Estimate | AtomSet, path: FilePath) -> None:
    top, spaces = ("fit", saved.design.spaces) if isinstance(saved, Estimate) else ("dictionary", ())
    if not set(map(type, spaces)) <= {kind.holder for kind in KINDS.values()}:
        raise BasisfitError(
            "a custom basis is Python code of your own, and a saved fit holds no code. Write its functions as "
            "computed columns, such as exp(-x) or I(1 / x), and fit again."
        )
    encoder = Encoder()
    document = {"format": FORMAT, "version": VERSION, top: encoder.encode(saved, top)}
    manifest = json.dumps(document, allow_nan=False, indent=1)
    if len(manifest) > MOST_MANIFEST_BYTES or sum(a.nbytes for _, a in encoder.arrays.values()) > MOST_BYTES:
        raise BasisfitError(
            f"this fit is too large to save: the limit is {MOST_BYTES >> 30} GiB. Use fewer centres."
        )
    with replacing(_checked(path)) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's fixed date makes the same fit give the same bytes.
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for member, array in encoder.arrays.values():
            with archive.open(zipfile.ZipInfo(member), "w", force_zip64=array.nbytes > 1 << 30) as stream:
                npy.write_array(stream, _packed(array), (1, 0), allow_pickle=False)


def _packed(array: Matrix) -> Matrix:
    """In the order that it has in memory, since that decides how products with it round."""
    dtype = array.dtype.newbyteorder("<") if array.dtype.kind == "i" else "<f8"
    return array.astype(dtype, order="K", copy=not array.flags.c_contiguous)


def load(path: FilePath, holders: Mapping[str, type]) -> Any:
    """`holders` has the class to build for a fit, and for a dictionary."""
    name = _checked(path)
    try:
        with zipfile.ZipFile(name) as archive:
            document = _manifest(archive, name)
            read_array = functools.cache(functools.partial(_array, archive))
            decoder = Decoder(read_array, holders)
            if "dictionary" in document:
                return decoder.decode(document["dictionary"], "dictionary")
            return decoder.decode(migrated(document["fit"], document["version"]), "fit")
    except BasisfitError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise BasisfitError(f"cannot read {name}: {error.strerror}.") from None
    except Damaged as error:
        raise _damaged(name, str(error)) from None
    except zipfile.BadZipFile:
        with open(name, "rb") as file:
            is_ours = MANIFEST.encode() in file.read(30 + len(MANIFEST))
        raise (_damaged(name, "it is cut short or corrupt") if is_ours else _foreign(name)) from None
    except (*_UNREADABLE, zlib.error) as error:
        raise _damaged(name, "its contents cannot be read") from error


#: What the libraries raise for contents that make no sense. RuntimeError covers recursion and encryption.
_UNREADABLE = (
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    OSError,
    SyntaxError,
)


def _checked(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise BasisfitError(f"give the path of a file, such as 'curve.fit', not {type(path).__name__}.")
    return os.path.expanduser(path)


def _manifest(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        raise _foreign(name)
    size = sum(member.file_size for member in archive.infolist())
    most = min(MOST_BYTES + MOST_MANIFEST_BYTES, max(SMALL_BYTES, 100 * os.path.getsize(name)))
    require(
        size <= most and archive.getinfo(MANIFEST).file_size <= MOST_MANIFEST_BYTES, "it unpacks to too much"
    )
    with archive.open(MANIFEST) as stream:
        document = json.loads(stream.read(archive.getinfo(MANIFEST).file_size + 1))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(name)
    version = document["version"]
    require(isinstance(version, int) and version > 0, "it has no version")
    if version > VERSION:
        raise BasisfitError(
            f"{name} was saved by a newer basisfit, in format {version}; this one reads up to {VERSION}. "
            "Run: pip install --upgrade basisfit"
        )
    return document


def _array(archive: zipfile.ZipFile, member: str) -> Matrix:
    """The header is checked first, so that it cannot ask for more memory than the member's size."""
    with archive.open(member) as stream:
        require(npy.read_magic(stream) == (1, 0), "an array has an unknown form")
        shape, _, dtype = npy.read_array_header_1_0(stream)
        require(dtype.str in ("<f8", "<i2", "<i4", "<i8"), "an array does not hold numbers")
        size = archive.getinfo(member).file_size - stream.tell()
        require(math.prod(shape) * dtype.itemsize == size, "an array has the wrong length")
        stream.seek(0)
        return np.asarray(npy.read_array(stream, allow_pickle=False), dtype.newbyteorder("="))


def _foreign(name: str) -> BasisfitError:
    return BasisfitError(f"{name} is not a saved fit. Make one with fit.save(path) or `basisfit fit --save`.")


def _damaged(name: str, fault: str) -> BasisfitError:
    return BasisfitError(f"{name} is damaged: {fault}. Copy it again, or fit and save again.")
