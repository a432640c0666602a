"""The base class of the records that users store: recipes, fits and their parameters."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """A frozen record that loads the JSON and pickles of any release. A renamed field's alias is its stored name."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Validate the pickled fields, so that fields added in later releases take their defaults."""
        BaseModel.__init__(self, **state["__dict__"])
        object.__setattr__(self, "__pydantic_fields_set__", self.model_fields_set & state["__pydantic_fields_set__"])
