def health() -> None:
    raise NotImplementedError
