"""Why a file cannot be read."""


class ImageError(ValueError):
    """An image that cannot be used; ``cause`` says why."""

    def __init__(self, name: object, cause: str = "") -> None:  # a DataLoader rebuilds it from the message alone
        super().__init__(f"{name}: {cause}" if cause else name)
        self.name, self.cause = str(name), cause

    @property
    def failure(self) -> dict[str, str]:
        return {"path": self.name, "cause": self.cause}


class RefusedError(Exception):
    """Raised with the cause by code that does not know the file's name."""


class CutOffError(Exception):
    """The file ends too early. It is no ``EOFError``, which Pillow takes for the end of an animation."""


def not_read(kind: str) -> RefusedError:
    return RefusedError(f"{kind} files are not read; convert it to PNG or TIFF")


def as_image_error(error: Exception, name: object, kind: str) -> ImageError:
    if isinstance(error, RefusedError):
        return ImageError(name, str(error))
    if isinstance(error, CutOffError) or "truncated" in str(error).lower():  # the word of Pillow and libavif
        return ImageError(name, f"the {kind} file is cut off")
    if isinstance(error, MemoryError):
        return ImageError(name, "there is not enough memory to decode it")
    detail = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, ImportError | NotImplementedError):
        return ImageError(name, f"this kind of {kind} file is not read ({detail})")
    return ImageError(name, f"the {kind} file is damaged ({detail})")
