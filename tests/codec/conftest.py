import os

import pytest

import tamis.codec
from tamis import output
from tamis.kafka import decoding, encoding
from tests.codec import forms
from tests.support.brokers import connect, kafka  # noqa: F401


@pytest.fixture(scope="module", params=["compiled", "uncompiled"])
def codec(request):
    """Either form of the codec, which the modules around it then use too."""
    if request.param == "compiled" and not tamis.codec.IS_COMPILED:
        why = "the codec is not compiled: install gcc and python3-dev, then `make clean setup`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    form = tamis.codec if request.param == "compiled" else forms.uncompiled()
    with pytest.MonkeyPatch.context() as patch:
        for module in decoding, encoding, output:
            patch.setattr(module, "codec", form)
        patch.setattr(decoding, "BatchReader", form.BatchReader)
        patch.setattr(output, "Records", form.Records)
        yield form
