"""The native model file: a ZIP archive of `model.json` and the `.npy` arrays that it refers to."""

import json
import math
import os
import struct
import zipfile
from functools import cache
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import gpusvm
from gpusvm.io.archive.serialization import Deserializer, Serializer
from gpusvm.io.streams import ZIP_MAGIC, FilePath, write_atomically
from gpusvm.utils.docstrings import fill_docstring
from gpusvm.utils.versioning import STATE_VERSION, check_version

FORMAT_NAME = "gpusvm model"
DOCUMENT_NAME = "model.json"
CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, struct.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError, np.ma.MAError),
)
"""The exceptions that parsing arbitrary bytes and deserializing arbitrary JSON can raise."""

_fill_load_docstring = fill_docstring(
    parameters="""
        path : str or path-like
            A file written by `save`, in this or an earlier release.
    """,
    model="""
        model : estimator
            The fitted estimator.
    """,
    raises="""
        ValueError
            If the file is corrupt, is not a gpusvm archive, or has a newer state version.
    """,
)


def save(model: BaseEstimator, path: FilePath, *, notes: Any = None) -> None:
    """Write a fitted estimator to a ZIP archive of JSON and NumPy arrays.

    The write is atomic: on failure, an existing file is unchanged.

    Parameters
    ----------
    model : estimator
        Any fitted gpusvm estimator, alone or combined with scikit-learn's common transformers and
        meta-estimators, such as `TfidfVectorizer`, `ColumnTransformer` and `CalibratedClassifierCV`.
        docs/files.md lists them.
    path : str or path-like
        The output file.
    notes : JSON-serializable value, default=None
        Metadata to store with the model. `gpusvm.io.load_with_notes` returns it.

    Raises
    ------
    TypeError
        If `model` contains a user-defined function, such as a callable kernel, or an unsupported class.
        Use pickle.
    ValueError
        If `model` is not fitted, or its attributes are inconsistent.

    Examples
    --------
    >>> import gpusvm
    >>> model = gpusvm.SVC().fit([[0], [1]], ["no", "yes"])
    >>> gpusvm.save(model, "example.model")
    >>> gpusvm.load("example.model").classes_.tolist()
    ['no', 'yes']
    """
    check_is_fitted(model)
    serializer = Serializer()
    document = {
        "format": FORMAT_NAME,
        "version": STATE_VERSION,
        "written_by": gpusvm.__version__,
        "notes": notes,
    }
    document["model"] = serializer.serialize(model, type(model).__name__)
    try:  # fail now, while the caller can still store the model in another format
        Deserializer(serializer.arrays.__getitem__).deserialize(document["model"])
    except CORRUPTION_ERRORS as error:
        raise ValueError(f"The model was not saved, because it fails validation on load: {error}") from error
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DOCUMENT_NAME), json.dumps(document, allow_nan=False))
        for index, array in enumerate(serializer.arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


@_fill_load_docstring
def load(path: FilePath) -> Any:
    """Read the estimator that `save` wrote.

    No code from the file is executed: only allowlisted classes are instantiated, and checksums and array
    shapes are validated.

    Parameters
    ----------
    $parameters

    Returns
    -------
    $model

    Raises
    ------
    $raises

    Examples
    --------
    >>> import gpusvm
    >>> gpusvm.save(gpusvm.SVC().fit([[0], [1]], [0, 1]), "example.model")
    >>> gpusvm.load("example.model").predict([[0.9]])
    array([1])
    """
    return load_with_notes(path)[0]


@_fill_load_docstring
def load_with_notes(path: FilePath) -> tuple[Any, Any]:
    """Read an estimator as `load` does, with the notes that were saved with it.

    Parameters
    ----------
    $parameters

    Returns
    -------
    $model
    notes : JSON value
        The `notes` argument of `save`, or None if there was none.

    Raises
    ------
    $raises

    Examples
    --------
    >>> from gpusvm import SVC
    >>> from gpusvm.io import load_with_notes, save
    >>> save(SVC().fit([[0], [1]], [0, 1]), "example.model", notes={"dataset": "toy"})
    >>> load_with_notes("example.model")
    (SVC(), {'dataset': 'toy'})
    """
    with open(path, "rb") as file:
        if file.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
            raise ValueError(
                f"{path} was not written by gpusvm.save. For a LIBSVM model, use gpusvm.io.read_libsvm_model."
            )
        try:
            archive = _open_archive(file)
            document = json.loads(archive.read(DOCUMENT_NAME))
            if document["format"] != FORMAT_NAME or not isinstance(document["version"], int):
                raise ValueError("its `format` or `version` field is invalid")
            if document["version"] <= STATE_VERSION:
                arrays = cache(lambda index: _read_array(archive, f"{index}.npy"))
                model = Deserializer(arrays).deserialize(document["model"])
                check_is_fitted(model)
        except CORRUPTION_ERRORS as error:
            raise ValueError(f"{path} is corrupt, or is not a gpusvm model: {error}") from error
    check_version(document["version"], f"{path}, from gpusvm {document.get('written_by')},")
    return model, document.get("notes")


def _open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Members must be uncompressed, so that the file size bounds every declared size."""
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed")
    if sum(max(member.file_size, member.compress_size) for member in members) > file.seek(0, os.SEEK_END):
        raise ValueError("its declared member sizes exceed the file size")
    return archive


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        byte_count = archive.getinfo(name).file_size - member.tell()
        if (
            dtype.kind not in "biufSUmM"
            or not dtype.itemsize
            or math.prod(shape) * dtype.itemsize != byte_count
        ):
            raise ValueError(f"{name} declares {dtype} of shape {shape}, but holds {byte_count:,} bytes")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
