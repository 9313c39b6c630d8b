"""What a dataflow says about the right side of a join."""

from typing import Annotated

from pydantic import Field

from tamis.connectors import settings
from tamis.steps.base import Model


class FileLookup(settings.FileLookup, Model):
    pass


class SqlLookup(settings.SqlLookup, Model):
    pass


Lookup = Annotated[FileLookup | SqlLookup, Field(discriminator="type")]
