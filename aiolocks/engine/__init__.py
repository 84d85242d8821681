"""Waiting, owning, renewing, cancelling and losing: written once, for every primitive."""
