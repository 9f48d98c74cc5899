"""The body of `POST /kernels`, and its limits."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from polyevo.tuner import trials as search
from polyevo.tuner.requests import MOST_WEIGHTS

MAX_BODY_BYTES = 2**20
MAX_TENSOR_BYTES = 8 * 2**30  # of a workload's inputs, outputs and temporaries together
MAX_WORK = 2**42  # iterations of one call, summed over the statements, in a workload that is to be tuned
MAX_BUDGET_SECONDS = 86_400
MAX_BUDGET_TRIALS = 100_000

Int64 = Annotated[StrictInt, Field(ge=-(2**63), le=2**63 - 1)]
Size = Annotated[StrictInt, Field(ge=0, le=2**63 - 1)]
Name = Annotated[StrictStr, Field(max_length=1000)]
Layout = list[Size]


def _plainly(least: str) -> WrapValidator:
    """Pydantic would report each member of the union, under its own names for them."""

    def validate(value: object, inner: ValidatorFunctionWrapHandler) -> object:
        try:
            return inner(value)
        except ValidationError:
            message = f"Input should be an integer from {least} to 2**63 - 1, or a range of two such as [1, 700]"
            raise PydanticCustomError("size", message) from None

    return WrapValidator(validate)


SizeOrRange = Annotated[Size | tuple[Size, Size], _plainly("0")]
ConstantOrRange = Annotated[Int64 | tuple[Int64, Int64], _plainly("-2**63")]

_EXAMPLE = """\
def tbmm(float(B, N, M) X, float(B, K, M) Y) -> (Z) {
    Z(b, n, k) +=! X(b, n, m) * Y(b, k, m)
}
"""


class _Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Limits(_Request):
    """The search stops at whichever comes first. With neither, it has 60 seconds."""

    seconds: Annotated[float, Field(strict=True, gt=0, le=MAX_BUDGET_SECONDS)] | None = None
    trials: Annotated[StrictInt, Field(gt=0, le=MAX_BUDGET_TRIALS)] | None = None

    def as_budget(self) -> search.Budget:
        return search.Budget(self.seconds, self.trials) if self.seconds or self.trials else search.Budget()


class Weight(_Request):
    sizes: dict[Name, Int64]
    """A value for each range."""
    weight: Annotated[float, Field(strict=True, gt=0)]


class Submission(_Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"source": _EXAMPLE, "sizes": {"B": 500, "N": 26, "M": 72, "K": 26}, "budget": {"seconds": 30}}
            ]
        }
    )

    source: StrictStr
    """One or more defs."""
    entry: Name | None = None
    """The def to take, where there are several."""
    types: dict[Name, Name] = {}
    """Of a generic def: the element type of each type parameter, such as {"T": "float32"}."""
    leading: list[SizeOrRange] | None = None
    """Of a def with `...`: the sizes or ranges that it stands for, none or more."""
    gradient: StrictBool = False
    """Take the def's backward kernel, for all its inputs."""
    sizes: dict[Name, SizeOrRange] = {}
    """For each size that the def names, a value or a range such as [1, 700], with both ends included."""
    constants: dict[Name, ConstantOrRange] = {}
    """The same for each integer scalar that a range, a subscript or a dimension uses."""
    weights: Annotated[list[Weight], Field(max_length=MOST_WEIGHTS)] = []
    """The sizes within the ranges that calls really have, and how much each counts."""
    layouts: dict[Name, Layout] | list[Layout] = {}
    """Each input's dimensions in memory, outermost first: by name for some, or for all of rank 1 and more in order."""
    device: Name | None = None
    """A device's id, or "cpu" where only one is known. By default, the server's own."""
    budget: Limits = Limits()
    seed: Int64 = 0
    strategy: search.Strategy = "genetic"
    pin: dict[Name, StrictBool | Int64 | Name] = {}
    """Genes to hold fixed."""
    mode: Literal["tune", "validate_only", "compile_only"] = "tune"
    """The last two store nothing."""
    hard_check: StrictBool = False
    """Refuse the program if the advisor has a warning."""
    retune: StrictBool = False
    """Search even if the workload is tuned already."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
