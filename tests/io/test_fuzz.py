"""Each parser, given a corrupt file, returns a valid result or raises a ValueError that names the file."""

import json
import os
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from gpusvm import io
from gpusvm.io.libsvm.model_file import read_model
from tests.io.examples import compute_outputs
from tests.io.test_libsvm_files import CLEAN, MODEL, RANGES
from tests.io.test_saved import fit_example, write_mutated_archive
from tests.io.test_tables import CSV_VARIANTS

ROUNDS = int(os.environ.get("GPUSVM_FUZZ_ROUNDS", 150))
WORDS = "0 -1 3 1.5 1e308 nan inf 2147483648 qid: SV x y ² ٣ é label probA 1/2/2003 Total".encode().split()
SPECIAL_BYTES = [bytes([code]) for code in b' \n\r\t:,;#"\0\xff\x1c']
TOKENS = [*WORDS, *SPECIAL_BYTES, b"", "\u00a0".encode(), b"9" * 400]
VALUES = [None, True, -1, 0, 2**70, 0.5, "", "rbf", [], [1], {}, {"array": 0}, {"array": 3}, {"tuple": []}]


def iter_mutations(content: bytes) -> Iterator[bytes]:
    generator = random.Random(0)
    for _ in range(ROUNDS):
        pieces = re.split(rb"([\s:,;])", content)
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(pieces) + 1)
            length = generator.choice([0, 1, 1, 1, 2, 8, len(pieces)])
            pieces[start : start + length] = [generator.choice(generator.choice([TOKENS, pieces or TOKENS]))]
        yield b"".join(pieces)


def count_rejections(read: Callable[[Path], Any], path: Path, contents: Iterator[bytes]) -> int:
    rejection_count = 0
    for content in contents:
        path.write_bytes(content)
        try:
            read(path)
        except ValueError as error:
            assert str(path) in str(error), content
            rejection_count += 1
    return rejection_count


def read_data(path: Path) -> None:
    X, y = io.read_libsvm(path)
    assert X.has_canonical_format and np.isfinite(X.data).all() and np.isfinite(y).all()


def read_and_predict(path: Path) -> None:
    model = read_model(path)
    rows = np.ones((2, 4)) if model.model.kernel.name == "precomputed" else model.model.support_vectors
    if rows.shape[0] and abs(model.model.support_vectors).max() < 4:
        assert len(model.predict(rows, "cpu")) == rows.shape[0]
    io.read_libsvm_model(path)


def read_table(path: Path) -> None:
    assert not np.isinf(io.read_table(path, target="-1").select_dtypes(float)).any(axis=None)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_data, CLEAN),
        (read_and_predict, MODEL),
        (read_and_predict, MODEL.replace("c_svc", "nu_svr").replace("rbf", "polynomial\ndegree 2\ncoef0 1")),
        (
            read_and_predict,
            MODEL.replace("rbf", "precomputed").replace("1:1 2:0.125", "0:1").replace("2:1", "0:3"),
        ),
        (io.read_ranges, RANGES),
        *(
            (read_table, CSV_VARIANTS[name])
            for name in ("titles", "quoted", "aligned", "thousands with points")
        ),
    ],
    ids=range(9),
)
def test_mutated_text_file_is_valid_or_rejected(tmp_path, read, text) -> None:
    assert 0 < count_rejections(read, tmp_path / "file", iter_mutations(text.encode())) < ROUNDS


def test_archive_with_corrupt_bytes_is_rejected_or_loads_unchanged(tmp_path) -> None:
    io.save(fit_example("svc"), path := tmp_path / "file")
    content = path.read_bytes()
    generator = random.Random(0)
    expected = compute_outputs(fit_example("svc"), "svc")

    def iter_corrupted_archives() -> Iterator[bytes]:
        for offset in generator.choices(range(len(content)), k=ROUNDS):
            is_truncated = offset % 10 == 0
            yield content[:offset] + generator.randbytes(1) + (b"" if is_truncated else content[offset + 1 :])

    def read(path: Path) -> None:
        assert compute_outputs(io.load(path), "svc") == expected

    assert count_rejections(read, path, iter_corrupted_archives()) > ROUNDS / 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["svc", "nu-svc-sparse", "kernel-ridge", "grid-search"])
def test_archive_with_mutated_json_loads_or_is_rejected(tmp_path, name) -> None:
    path = tmp_path / "file"
    generator = random.Random(0)

    def iter_json_slots(node: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from iter_json_slots(node[key])

    def mutate_document(document: dict[str, Any], _: Any) -> None:
        parent, key = generator.choice(list(iter_json_slots(document)))
        parent[key] = json.loads(json.dumps(generator.choice(VALUES)))

    contents = (write_mutated_archive(path, name, mutate_document).read_bytes() for _ in range(ROUNDS // 2))
    assert count_rejections(io.load, path, contents) > 0


def test_mask_with_mismatched_shape_is_rejected(tmp_path) -> None:
    def mutate_document(document: dict[str, Any], _: Any) -> None:
        document["model"] = {"masked": [[1, 2], []]}

    with pytest.raises(ValueError, match=r"corrupt.*Mask"):
        io.load(write_mutated_archive(tmp_path / "file", "svc", mutate_document))
