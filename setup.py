"""Compiles the record codec. Without a C compiler the build goes on, and the same source runs uncompiled."""

from Cython.Build import cythonize
from setuptools import Extension, setup

modules = cythonize(
    [Extension("tamis.codec", ["service/tamis/codec.py"], extra_compile_args=["-O3"])], build_dir="build"
)
for module in modules:
    module.optional = True
setup(ext_modules=modules)
