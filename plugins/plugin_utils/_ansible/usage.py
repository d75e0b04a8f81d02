"""What the two actions of usage.yml tell each other."""

from __future__ import annotations

from .._reports.usage import Reading
from .scratch import Topic

READINGS = Topic[Reading]("usage")
