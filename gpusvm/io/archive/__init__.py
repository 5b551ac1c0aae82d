"""The file format of `gpusvm.save` and `gpusvm.load`."""
