"""What a front end knows about a variable beyond its statements.

BUGS text cannot express this metadata, so it is saved beside the text. A name itself has no
meaning: a front end may generate any name that is unique.
"""

from typing import Literal, NamedTuple

type NumberMeaning = Literal["labels", "codes"]


class LabelList(NamedTuple):
    """The labels of an axis or of categories, and the dimension if they are its coords."""

    texts: tuple[str, ...]
    dim: str | None = None


class RowChecksums(NamedTuple):
    """The length of a column, and the CRC-32 of its row numbers: sorted, and as given."""

    row_count: int
    members: int
    order: int


class ValueConstraint(NamedTuple):
    """A condition on data that the statements assume, and that replacement data must satisfy.

    The elements at the flat `offsets`, or all elements, lie between the inclusive bounds `lower`
    and `upper`. An index is also an integer and not missing. `requirement` is shown in errors.
    """

    requirement: str
    lower: float
    upper: float | None = None
    is_index: bool = False
    offsets: tuple[int, ...] | None = None


class VariableInfo(NamedTuple):
    """The metadata of one variable. The defaults describe a variable of a BUGS model.

    Attributes
    ----------
    display_name
        The variable under whose name, and with whose `index_origin`, this one is given and shown.
    index_origin
        The code of the first category.
    is_generated
        Whether the front end created the variable.
    is_monitored
        Whether it is monitored by default. If no variable is, the graph selects the monitors.
    indicator_name
        For an unobserved `dpick`, the Bernoulli node from which the variable is computed.
    element_offsets
        The flat offsets of the elements of `display_name` that this variable holds, if not all.
    axis_labels
        For each axis without coords of its own, the labels that its data are ordered by, or None.
    row_checksums
        If the data were a pandas column or frame with row numbers, their checksums.
    categories
        The labels that the values encode.
    number_meaning
        Whether numbers that were given for the variable were labels in `categories` or codes.
    source_name
        The data variable whose labels this one encodes. Replacing that one replaces this one.
    limits_name
        For censored observations, the data variable of shape (..., 2) that holds their limits.
    is_discrete
        Whether censored observations are integers.
    constraints
        The conditions on replacement data.
    """

    display_name: str | None = None
    index_origin: int = 1
    is_generated: bool = False
    is_monitored: bool = False
    indicator_name: str | None = None
    element_offsets: tuple[int, ...] | None = None
    axis_labels: tuple[LabelList | None, ...] = ()
    row_checksums: RowChecksums | None = None
    categories: LabelList | None = None
    number_meaning: NumberMeaning | None = None
    source_name: str | None = None
    limits_name: str | None = None
    is_discrete: bool = False
    constraints: tuple[ValueConstraint, ...] = ()


DEFAULT_VARIABLE_INFO = VariableInfo()
