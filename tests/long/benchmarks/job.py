"""One measurement, which gets a process to itself."""

from dataclasses import dataclass

OURS = "ours"


@dataclass(frozen=True)
class Job:
    """What to measure.

    Attributes
    ----------
    name : str
        A case or another benchmark.
    side : str
        ``OURS``, or the name of a peer.
    size : int
        The multiple of the usual number of people.
    limit : float
        The seconds after which a peer stops sampling.
    quick : bool
        Whether to use so few draws that the run only shows that the code works.
    data : str or None
        A CSV file to use in place of a case's own data.
    may_restart : bool
        Whether to give up, for another try, on finding the disk cache cold.
    """

    name: str
    side: str = OURS
    size: int = 1
    limit: float = 600
    seed: int = 1
    quick: bool = False
    data: str | None = None
    may_restart: bool = False

    @property
    def key(self):
        return f"{self.name}/{self.size}/{self.side}"
