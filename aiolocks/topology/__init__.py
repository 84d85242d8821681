"""Which server has each bucket: one, a replicated list, Sentinel or a cluster."""
