"""The refresh and operation workers, and what feeds them."""
