"""Which logs a user asks for. The fields are the API's query parameters."""

from reconciler.model.application import Part
from reconciler.model.object_names import parse_name

MOST_LINES = 10_000


class LogQuery(Part, frozen=True):
    resource: str = ""  # KIND/NAME; by default the whole app
    container: str = ""
    tail: int = 200
    previous: bool = False
    follow: bool = False

    def __post_init__(self) -> None:
        if self.resource:
            parse_name(self.resource)
        if not 0 <= self.tail <= MOST_LINES:
            raise ValueError(f"tail takes 0 to {MOST_LINES} lines")
