"""The cycles of the driver's steps, as the cost model counts them."""

WRITE = 3
LAUNCH = 34
"""From one launch's last word to the next one's first, without the register writes."""
CONFIGURE = 62
