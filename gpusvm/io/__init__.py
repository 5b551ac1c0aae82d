"""Files: LIBSVM's data, models and ranges; tables; and gpusvm's own saved models. See docs/files.md."""

from typing import TYPE_CHECKING

from gpusvm.utils.lazy import create_lazy_exports

if TYPE_CHECKING:
    from gpusvm.io.archive.container import load as load
    from gpusvm.io.archive.container import load_with_notes as load_with_notes
    from gpusvm.io.archive.container import save as save
    from gpusvm.io.libsvm.data import read_libsvm as read_libsvm
    from gpusvm.io.libsvm.data import write_libsvm as write_libsvm
    from gpusvm.io.libsvm.estimators import read_libsvm_model as read_libsvm_model
    from gpusvm.io.libsvm.estimators import write_libsvm_model as write_libsvm_model
    from gpusvm.io.libsvm.range_file import read_ranges as read_ranges
    from gpusvm.io.libsvm.range_file import write_ranges as write_ranges
    from gpusvm.io.libsvm.ranges import Ranges as Ranges
    from gpusvm.io.tables.reader import read_table as read_table

else:
    __getattr__, __dir__, __all__ = create_lazy_exports(
        __name__,
        {
            "libsvm.data": "read_libsvm write_libsvm",
            "libsvm.estimators": "read_libsvm_model write_libsvm_model",
            "libsvm.range_file": "read_ranges write_ranges",
            "libsvm.ranges": "Ranges",
            "archive.container": "load load_with_notes save",
            "tables.reader": "read_table",
        },
    )
