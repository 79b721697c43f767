"""Running payouts. The public names are in ``keeperhub_async.payouts``."""
