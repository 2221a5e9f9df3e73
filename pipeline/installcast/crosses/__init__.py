"""Finding the fields that are worth crossing. Reading a pool loads neither PyTorch nor LightGBM."""

from installcast.crosses.pool import Entry, Pool, ValuePair, pool_as_of, pool_crosses, pool_entries

__all__ = ["Entry", "Pool", "ValuePair", "pool_as_of", "pool_crosses", "pool_entries"]
